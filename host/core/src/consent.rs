//! Whether the policy, the environment or a person has agreed to what a script asks for.

use crate::approval::{Approval, Decision, Terms};
use crate::config::Policy;
use crate::permission::AnswerChannel;

/// Every way in which one run's terms can have been agreed to.
#[derive(Clone)]
pub struct Consent {
    pub policy: Policy,
    pub trusts_scripts: bool,
    pub given: Vec<Approval>,
}

pub enum Withheld {
    /// A person may yet agree.
    Unapproved(Vec<Terms>),
    Denied(Decision),
}

impl Consent {
    /// Returns a grant for each of the terms, or why some of them are withheld.
    pub fn check(&self, all: Vec<Terms>) -> Result<Vec<Decision>, Withheld> {
        let (mut grants, mut unapproved) = (Vec::new(), Vec::new());
        for terms in all {
            let given = self.given.iter().find(|given| given.id == terms.id);
            let channel = match given {
                _ if self.policy.approved.contains(&terms.id) => AnswerChannel::Policy,
                _ if self.policy.is_strict() => return Err(Withheld::Denied(unlisted(terms))),
                Some(given) => given.channel,
                None if self.trusts_scripts => AnswerChannel::Environment,
                None => {
                    unapproved.push(terms);
                    continue;
                }
            };
            grants.push(Decision { channel, ..Decision::grant(terms.subject, terms.details) });
        }
        if unapproved.is_empty() { Ok(grants) } else { Err(Withheld::Unapproved(unapproved)) }
    }
}

fn unlisted(terms: Terms) -> Decision {
    let reason = format!(
        "the strict profile allows it only if {} is under `approved` in the [policy] of \
             ~/.agentprism/config.toml",
        terms.id
    );
    let mut denial = Decision::denial(terms.subject, reason);
    denial.details.extend(terms.details);
    denial
}

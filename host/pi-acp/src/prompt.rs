//! An ACP prompt as pi takes it: one text and some images.

use agent_client_protocol as acp;
use agent_client_protocol::v1::schema::{ContentBlock, EmbeddedResourceResource as Resource};

use crate::failure::invalid;
use crate::pi::wire::{Block, Prompt};

pub fn convert(blocks: Vec<ContentBlock>) -> acp::Result<Prompt> {
    let (mut texts, mut images) = (Vec::new(), Vec::new());
    for block in blocks {
        match block {
            ContentBlock::Text(it) => texts.push(it.text),
            ContentBlock::Image(it) => {
                images.push(Block::Image { data: it.data, mime_type: it.mime_type });
            }
            ContentBlock::ResourceLink(it) => texts.push(format!("[{}]({})", it.name, it.uri)),
            ContentBlock::Resource(it) => match it.resource {
                Resource::TextResourceContents(it) => {
                    texts.push(format!("<resource uri={:?}>\n{}\n</resource>", it.uri, it.text));
                }
                Resource::BlobResourceContents(it) => match it.mime_type {
                    Some(mime_type) if mime_type.starts_with("image/") => {
                        images.push(Block::Image { data: it.blob, mime_type });
                    }
                    _ => return Err(invalid(format!("{} is neither text nor an image", it.uri))),
                },
                _ => return Err(invalid("pi does not take this kind of resource")),
            },
            _ => return Err(invalid("pi takes only text, images and resources")),
        }
    }
    let mut message = texts.join("\n\n");
    if message.trim().is_empty() && images.is_empty() {
        return Err(invalid("the prompt is empty"));
    }
    // Otherwise pi would take it for a command, a skill or a template.
    if message.starts_with('/') {
        message.insert(0, ' ');
    }
    Ok(Prompt { message, images })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn check(blocks: Value) -> acp::Result<Prompt> {
        convert(serde_json::from_value(blocks).unwrap())
    }

    #[test]
    fn every_block_reaches_pi_and_none_as_a_command() {
        let prompt = check(json!([
            { "type": "text", "text": "/mcp" },
            { "type": "resource_link", "name": "a", "uri": "file:///a" },
            { "type": "resource", "resource": { "uri": "file:///b", "text": "B" } },
            { "type": "resource", "resource": { "uri": "c", "blob": "AA==", "mimeType": "image/png" } },
        ]));
        let message = " /mcp\n\n[a](file:///a)\n\n<resource uri=\"file:///b\">\nB\n</resource>";
        let images = vec![Block::Image { data: "AA==".into(), mime_type: "image/png".into() }];
        assert_eq!(prompt.unwrap(), Prompt { message: message.into(), images });
    }

    #[test]
    fn what_pi_cannot_take_is_refused() {
        assert!(check(json!([])).is_err());
        assert!(check(json!([{ "type": "audio", "data": "", "mimeType": "audio/wav" }])).is_err());
    }
}

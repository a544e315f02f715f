// The whole page: the list of runs, and the one that is shown.

import { useEffect, useState } from "preact/hooks";

import { folderName, moment, withoutCode } from "./format.ts";
import { type Subject, useLink } from "./link.ts";
import { Empty, Sign, moveFocus, wordFor } from "./parts.tsx";
import { isOutage, useRuns } from "./poll.ts";
import { Outage, Run } from "./Run.tsx";
import type { RunCard } from "./wire.ts";

/** In a host, the list is of the project of the tool call's run. */
export function Monitor({ subject, isAnchored }: { subject: Subject; isAnchored: boolean }) {
  const link = useLink();
  const runs = useRuns(isAnchored ? subject.runId : undefined, subject.projectDir);
  const [chosen, setChosen] = useState<string>();
  const [latest, setLatest] = useState<string>();
  const cards = runs.value ?? [];

  // A tool call in the foreground names its run only when it returns, so until then the newest is
  // followed. In a browser, the first that is shown stays.
  const newest = cards.toSorted((a, b) => Date.parse(b.startedAt) - Date.parse(a.startedAt))[0]?.runId;
  const first = cards[0]?.runId;
  useEffect(() => setLatest((shown) => (isAnchored ? newest : (shown ?? first))), [isAnchored, newest, first]);

  const shown = chosen ?? subject.runId ?? latest;
  const choose = link.remember ?? setChosen;
  if (!shown) {
    return (
      <main>
        {isOutage(runs.error) && <Outage onRetry={runs.refresh} />}
        {runs.error ? (
          <Empty title="The runs cannot be listed">{withoutCode(runs.error)}</Empty>
        ) : runs.value?.length === 0 ? (
          <Empty title="No runs yet">
            One appears here as soon as it starts, from <code>agentprism run</code> or from the <code>workflow</code> tool.
          </Empty>
        ) : (
          <Empty title="Loading…" />
        )}
      </main>
    );
  }
  return (
    <>
      <RunList cards={cards} shown={shown} onChoose={choose} />
      <Run key={shown} runId={shown} onChange={runs.refresh} />
    </>
  );
}

const stateOf = (card: RunCard) => (card.needsAnswer ? "waiting" : card.hasFailures ? "failed" : card.status);

function summary(card: RunCard): string {
  if (card.needsAnswer) return "needs an answer";
  if (card.hasFailures) return "completed with failures";
  return (card.status === "running" && card.currentPhase) || wordFor(card.status);
}

/** The style shows the list where there is room, and the menu where there is not. */
function RunList({ cards, shown, onChoose }: { cards: RunCard[]; shown: string; onChoose(runId: string): void }) {
  const hasManyProjects = new Set(cards.map((card) => card.projectDir)).size > 1;
  const isListed = cards.some((card) => card.runId === shown);
  return (
    <nav aria-label="Runs">
      <h2>agentprism</h2>
      <select aria-label="Run" value={shown} onChange={(event) => onChoose(event.currentTarget.value)}>
        {!isListed && <option value={shown}>{shown}</option>}
        {cards.map((card) => (
          <option key={card.runId} value={card.runId}>
            {card.workflowName} · {summary(card)} · {moment(card.startedAt)}
          </option>
        ))}
      </select>
      <ul onKeyDown={moveFocus}>
        {cards.map((card, place) => (
          <li key={card.runId}>
            <button
              aria-current={card.runId === shown}
              tabIndex={card.runId === shown || (!isListed && place === 0) ? 0 : -1}
              title={card.projectDir}
              onClick={() => onChoose(card.runId)}
            >
              <Sign state={stateOf(card)} />
              <span class="name">{card.workflowName}</span>
              <small>{[summary(card), card.mock && "mock", moment(card.startedAt)].filter(Boolean).join(" · ")}</small>
              {hasManyProjects && <small>{folderName(card.projectDir)}</small>}
            </button>
          </li>
        ))}
      </ul>
    </nav>
  );
}

// The list of runs, with its search, its filter and its pages.

import { useEffect, useRef } from "preact/hooks";

import { folderName, moment, number, withoutCode } from "./format.ts";
import { Refusal } from "./link.ts";
import { Sign, type State, moveFocus, wordFor } from "./parts.tsx";
import type { Go, Place } from "./place.ts";
import type { Fetched } from "./poll.ts";
import type { NeedKind, RunCard, RunList } from "./wire.ts";

export const RUNS_IN_A_PAGE = 50;

const NEEDS: Record<NeedKind, string> = {
  permission: "waits for permission",
  checkpoint: "waits for an answer",
  approval: "waits for approval",
  resume: "waits to be resumed",
};

interface Props {
  list: Fetched<RunList>;
  shown?: string;
  place: Place;
  go: Go;
  /** A host's panel lists only one project. */
  hasProjects: boolean;
}

/** In a narrow window only the first line shows, and its button opens the rest. */
export function Runs({ list, shown, place, go, hasProjects }: Props) {
  const { runs = [], total = 0, waiting = 0, projects = [] } = list.value ?? {};
  const { query = "", project = "", page = 0 } = place;
  const hasManyProjects = hasProjects && projects.length > 1;
  const isListed = runs.some((card) => card.runId === shown);
  const choose = (runId: string) => go(runId === shown ? { list: undefined } : { runId, list: undefined, tab: undefined, call: undefined, find: undefined, state: undefined });

  const cards = useRef<HTMLUListElement>(null);
  useEffect(() => {
    cards.current?.scrollTo(0, 0);
  }, [query, project, page]);

  return (
    <nav aria-label="Runs">
      <div class="title">
        <h2>agentprism</h2>
        {waiting > 0 && <span class="pill waiting">{number(waiting)} waiting</span>}
        <button class="opener" aria-expanded={Boolean(place.list)} onClick={() => go({ list: place.list ? undefined : "open" })}>
          {place.list ? "Close" : "All runs"}
        </button>
      </div>
      <input type="search" aria-label="Find runs" placeholder="Find runs" title="By name, id or project" value={query} onInput={(event) => go({ query: event.currentTarget.value, page: undefined }, "replace")} />
      {(hasManyProjects || project) && (
        <select aria-label="Project" value={project} onChange={(event) => go({ project: event.currentTarget.value, page: undefined })}>
          <option value="">All projects</option>
          {[...new Set([...projects, project || []].flat())].map((path) => (
            <option key={path} value={path}>
              {projectName(path, projects)}
            </option>
          ))}
        </select>
      )}
      {list.error instanceof Refusal && <p class="problem">{withoutCode(list.error)}</p>}
      {list.value && runs.length === 0 && <p class="muted">No runs match.</p>}
      <ul ref={cards} onKeyDown={moveFocus}>
        {runs.map((card, row) => (
          <li key={card.runId}>
            <button aria-current={card.runId === shown} tabIndex={card.runId === shown || (!isListed && row === 0) ? 0 : -1} onClick={() => choose(card.runId)}>
              <Card card={card} project={hasManyProjects && !project ? projectName(card.projectDir, projects) : undefined} />
            </button>
          </li>
        ))}
      </ul>
      {(total > RUNS_IN_A_PAGE || page > 0) && <Pager page={page} total={total} onTurn={(page) => go({ page: page || undefined })} />}
    </nav>
  );
}

/** A project's folder name, or its whole path if another project has the same folder name. */
function projectName(path: string, projects: string[]): string {
  return projects.some((other) => other !== path && folderName(other) === folderName(path)) ? path : folderName(path);
}

function summary(card: RunCard): string {
  if (card.waiting) return NEEDS[card.waiting.kind];
  if (card.resumesAt) return `resumes ${moment(card.resumesAt)}`;
  if (card.hasFailures) return "completed with failures";
  return (card.status === "running" && card.currentPhase) || wordFor(card.status);
}

function Card({ card, project }: { card: RunCard; project?: string }) {
  const state: State = card.waiting ? "waiting" : card.hasFailures ? "failed" : card.status;
  return (
    <>
      <Sign state={state} />
      <span class="name" title={card.workflowName}>
        {card.workflowName}
      </span>
      {state !== "completed" && (
        <small class={`toned ${state}`} title={card.waiting?.summary}>
          {summary(card)}
        </small>
      )}
      <small title={card.projectDir}>{[moment(card.startedAt), card.runId.slice(0, 8), project, card.mock && "mock"].filter(Boolean).join(" · ")}</small>
    </>
  );
}

function Pager({ page, total, onTurn }: { page: number; total: number; onTurn(page: number): void }) {
  const lastPage = Math.max(Math.ceil(total / RUNS_IN_A_PAGE) - 1, 0);
  const [first, last] = [page * RUNS_IN_A_PAGE + 1, (page + 1) * RUNS_IN_A_PAGE].map((count) => number(Math.min(count, total)));
  return (
    <div class="pager">
      <button aria-label="Previous page" disabled={page === 0} onClick={() => onTurn(Math.min(page - 1, lastPage))}>
        ‹
      </button>
      <small>
        {first}–{last} of {number(total)}
      </small>
      <button aria-label="Next page" disabled={page >= lastPage} onClick={() => onTurn(page + 1)}>
        ›
      </button>
    </div>
  );
}

// Every call as a bar in time. Only the rows in view are drawn, so a run may have any number.

import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";

import { between, counted, duration, stuckMs, timeTaken } from "./format.ts";
import { Empty, Sign, moveBy } from "./parts.tsx";
import type { View } from "./Run.tsx";
import type { Call } from "./wire.ts";

const ROW_PX = 26;
const SPARE_ROWS = 10;
const STATES = ["running", "idle", "waiting", "failed", "cancelled", "unfinished", "queued", "done"];

export function Timeline({ board, stateOf, place: { find: search = "", state = "", call: opened }, go, open }: View) {
  const [top, setTop] = useState(0);
  const [active, setActive] = useState(0);
  const list = useRef<HTMLDivElement>(null);

  const idleOf = (call: Call) => (stateOf(call) === "running" ? stuckMs(call, board.now) : 0);
  const found = useMemo(() => {
    const wanted = search.trim().toLowerCase();
    return board.calls.filter((call) => `${call.label} ${call.phase ?? ""} ${call.backendId ?? ""}`.toLowerCase().includes(wanted));
  }, [board.calls, search]);
  const calls = state ? found.filter((call) => (state === "idle" ? idleOf(call) > 0 : stateOf(call) === state)) : found;
  useLayoutEffect(() => {
    list.current?.scrollTo(0, 0);
    setActive(0);
  }, [search, state]);

  function onKeyDown(event: KeyboardEvent) {
    const [place, box, call] = [moveBy(event, active, calls.length), list.current!, calls[active]];
    if (place !== undefined) {
      setActive(place);
      box.scrollTop = Math.min(Math.max(box.scrollTop, (place + 1) * ROW_PX - box.clientHeight), place * ROW_PX);
    } else if (call && (event.key === "Enter" || event.key === " ")) {
      event.preventDefault();
      open(call.callIndex);
    }
  }

  if (board.calls.length === 0) return <Empty title="No calls" />;
  const whole = Math.max(between(board.startedAt, board.endedAt ?? board.now), 1);
  const percent = (ms: number) => `${Math.min((100 * ms) / whole, 100)}%`;
  const first = Math.max(Math.floor(top / ROW_PX) - SPARE_ROWS, 0);
  const rows = calls.slice(first, first + Math.ceil(innerHeight / ROW_PX) + 2 * SPARE_ROWS);
  return (
    <div class="timeline">
      <div class="buttons">
        <input type="search" aria-label="Find calls" placeholder="Find calls" title="By label, phase or backend" value={search} onInput={(event) => go({ find: event.currentTarget.value }, "replace")} />
        <select aria-label="State" value={state} onChange={(event) => go({ state: event.currentTarget.value }, "replace")}>
          <option value="">any state</option>
          {STATES.map((name) => (
            <option key={name}>{name}</option>
          ))}
        </select>
        <small>{counted(calls.length, "call")}</small>
      </div>
      <div class="row axis" aria-hidden="true">
        <span class="track">
          <small>0s</small>
          <small>{duration(whole / 2)}</small>
          <small>{duration(whole)}</small>
        </span>
      </div>
      <div
        ref={list}
        class="rows"
        role="listbox"
        aria-label="Calls"
        aria-activedescendant={`row-${active}`}
        tabIndex={0}
        onKeyDown={onKeyDown}
        onScroll={(event) => setTop(event.currentTarget.scrollTop)}
      >
        <div style={{ height: `${calls.length * ROW_PX}px`, paddingTop: `${first * ROW_PX}px` }}>
          {rows.map((call, offset) => (
            <div
              key={call.callIndex}
              id={`row-${first + offset}`}
              class={first + offset === active ? "row active" : "row"}
              style={{ height: `${ROW_PX}px` }}
              role="option"
              aria-selected={call.callIndex === opened}
              aria-posinset={first + offset + 1}
              aria-setsize={calls.length}
              onClick={() => {
                setActive(first + offset);
                open(call.callIndex);
              }}
            >
              <Sign state={stateOf(call)} />
              <span class="name" title={call.label}>
                {call.label}
              </span>
              <span class="track">
                {call.startedAt && (
                  <span
                    class={`bar ${stateOf(call)}`}
                    style={{ left: percent(between(board.startedAt, call.startedAt)), width: percent(between(call.startedAt, call.endedAt ?? board.now)) }}
                  />
                )}
              </span>
              {idleOf(call) > 0 ? <small class="time idle">idle {duration(idleOf(call))}</small> : <small class="time">{call.replay ? "replayed" : timeTaken(call, board.now)}</small>}
            </div>
          ))}
        </div>
      </div>
    </div>
  );
}

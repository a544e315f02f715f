// What each backend has done, and what each model has cost.

import { between, costOf, duration, number, tokensOf } from "./format.ts";
import { Empty } from "./parts.tsx";
import type { View } from "./Run.tsx";
import type { Call, TokenUsage } from "./wire.ts";

function Header({ names }: { names: string[] }) {
  return (
    <thead>
      <tr>
        {names.map((name) => (
          <th key={name}>{name}</th>
        ))}
      </tr>
    </thead>
  );
}

export function Totals({ board }: View) {
  const { input, output, cacheRead, cacheWrite, costEstimated, partial, costPartial } = board.tokenUsage;
  const agents = board.calls.filter((call) => call.kind === "agent");
  if (agents.length === 0) return <Empty title="No agent has been called" />;
  const counts = (calls: Call[]) => (
    <>
      <td>{number(calls.length)}</td>
      <td>{number(calls.filter((call) => call.state === "failed").length)}</td>
      <td>{duration(calls.reduce((sum, call) => sum + (call.startedAt ? between(call.startedAt, call.endedAt ?? board.now) : 0), 0))}</td>
    </>
  );
  const spent = (usage: TokenUsage) => (
    <>
      <td>{tokensOf(usage)}</td>
      <td>{costOf(usage)}</td>
    </>
  );
  return (
    <>
      <table>
        <Header names={["Model", "Tokens", "Cost"]} />
        <tbody>
          {board.usageByModel.map((part) => {
            const name = [part.backendId, part.model].filter(Boolean).join("/");
            return (
              <tr key={name}>
                <th scope="row">{name}</th>
                {spent(part)}
              </tr>
            );
          })}
        </tbody>
        <tfoot>
          <tr>
            <th scope="row">{board.attempt > 1 ? "Total of all attempts" : "Total"}</th>
            {spent(board.tokenUsage)}
          </tr>
        </tfoot>
      </table>
      <p class="muted">
        Tokens: {number(input)} in, {number(output)} out, {number(cacheRead)} read from a cache and {number(cacheWrite)} written to one.
        {costEstimated && " “About” marks a cost that was worked out from tokens and a price list."}
        {(partial || costPartial) && " “Partial” marks a figure that leaves out something which an agent did not report."}
      </p>
      <table>
        <Header names={["Backend", "Calls", "Failed", "Time"]} />
        <tbody>
          {[...Map.groupBy(agents, (call) => call.backendId)].map(([backend, calls]) => (
            <tr key={backend}>
              <th scope="row">{backend}</th>
              {counts(calls)}
            </tr>
          ))}
        </tbody>
        <tfoot>
          <tr>
            <th scope="row">Total</th>
            {counts(agents)}
          </tr>
        </tfoot>
      </table>
    </>
  );
}

// What each backend has done, and what each model has cost.

import { between, costOf, duration, modelOf, number, tokensOf, totalCost } from "./format.ts";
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

export function Totals({ board, stateOf }: View) {
  const { input, output, cacheRead, cacheWrite, costEstimated, partial, costPartial } = board.tokenUsage;
  const agents = board.calls.filter((call) => call.kind === "agent");
  // A backend may have cost something in an earlier attempt, and have no call in this one.
  const backends = [...new Set([...agents, ...board.usageByModel].map(({ backendId }) => backendId))];
  if (backends.length === 0) return <Empty title="No agent has been called" />;
  const counts = (calls: Call[]) => (
    <>
      <td>{number(calls.length)}</td>
      <td>{number(calls.filter((call) => stateOf(call) === "failed").length)}</td>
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
          {board.usageByModel.map((part) => (
            <tr key={modelOf(part)}>
              <th scope="row">{modelOf(part)}</th>
              {spent(part)}
            </tr>
          ))}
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
        {board.attempt > 1 && " Tokens and costs are of all attempts. Calls and times are of the latest."}
        {costEstimated && " “About” marks a cost that was worked out from tokens and a price list."}
        {(partial || costPartial) && " “Partial” marks a figure that leaves out something which an agent did not report."}
      </p>
      <table>
        <Header names={["Backend", "Calls", "Failed", "Time", "Cost"]} />
        <tbody>
          {backends.map((backend) => (
            <tr key={backend}>
              <th scope="row">{backend}</th>
              {counts(agents.filter((call) => call.backendId === backend))}
              <td>{costOf(totalCost(board.usageByModel.filter((part) => part.backendId === backend)))}</td>
            </tr>
          ))}
        </tbody>
        <tfoot>
          <tr>
            <th scope="row">Total</th>
            {counts(agents)}
            <td>{costOf(board.tokenUsage)}</td>
          </tr>
        </tfoot>
      </table>
    </>
  );
}

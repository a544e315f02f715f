// What each backend has done and spent.

import { between, dollars, duration, number } from "./format.ts";
import { Empty } from "./parts.tsx";
import type { View } from "./Run.tsx";
import type { Call } from "./wire.ts";

const sum = (calls: Call[], of: (call: Call) => number) => calls.reduce((total, call) => total + of(call), 0);
const price = (cost: number) => (cost > 1e-9 ? dollars(cost) : "–");

export function Totals({ board }: View) {
  const { input, output, cacheRead, cacheWrite, total, cost } = board.tokenUsage;
  const agents = board.calls.filter((call) => call.kind === "agent");
  if (agents.length === 0) return <Empty title="No agent has been called" />;
  const earlierTokens = total - sum(agents, (call) => call.tokens);
  const counts = (calls: Call[]) => (
    <>
      <td>{number(calls.length)}</td>
      <td>{number(calls.filter((call) => call.state === "failed").length)}</td>
      <td>{duration(sum(calls, (call) => (call.startedAt ? between(call.startedAt, call.endedAt ?? board.now) : 0)))}</td>
    </>
  );
  return (
    <>
      <table>
        <thead>
          <tr>
            {["Backend", "Calls", "Failed", "Time", "Tokens", "Cost"].map((name) => (
              <th key={name}>{name}</th>
            ))}
          </tr>
        </thead>
        <tbody>
          {[...Map.groupBy(agents, (call) => call.backendId)].map(([backend, calls]) => (
            <tr key={backend}>
              <th scope="row">{backend}</th>
              {counts(calls)}
              <td>{number(sum(calls, (call) => call.tokens))}</td>
              <td>{price(sum(calls, (call) => call.cost))}</td>
            </tr>
          ))}
          {board.attempt > 1 && (
            <tr>
              <th scope="row" colSpan={4}>
                Earlier attempts
              </th>
              <td>{number(earlierTokens)}</td>
              <td>{price(cost - sum(agents, (call) => call.cost))}</td>
            </tr>
          )}
        </tbody>
        <tfoot>
          <tr>
            <th scope="row">Total</th>
            {counts(agents)}
            <td>{number(total)}</td>
            <td>{price(cost)}</td>
          </tr>
        </tfoot>
      </table>
      <p class="muted">
        Tokens: {number(input)} in, {number(output)} out, {number(cacheRead)} read from a cache and {number(cacheWrite)} written to one. A dash means that no cost was
        reported.
      </p>
    </>
  );
}

// One use of a tool by an agent: a command with its output, an edit, or anything else.

import { FileDiffs } from "./Diff.tsx";
import { revealed } from "./format.ts";
import { Clipped, Fold, Sign, type State } from "./parts.tsx";
import type { ToolUse } from "./wire.ts";

export function Command({ text }: { text: string }) {
  return <pre class="command whole">{revealed(text)}</pre>;
}

/** Shows a tool's input field by field, so that a text has real line ends and no escapes. */
export function ToolInput({ json }: { json: string }) {
  const fields = fieldsOf(json);
  if (!fields) return <Clipped text={revealed(json)} />;
  return (
    <dl class="fields">
      {fields.map(([name, value]) => (
        <div key={name}>
          <dt>{revealed(name)}</dt>
          <dd>
            <Clipped text={revealed(typeof value === "string" ? value : JSON.stringify(value, null, 2))} />
          </dd>
        </div>
      ))}
    </dl>
  );
}

function fieldsOf(json: string): [string, unknown][] | undefined {
  try {
    return json.startsWith("{") ? Object.entries(JSON.parse(json)) : undefined;
  } catch {
    // A long input has its middle cut out, and so does not parse.
    return undefined;
  }
}

function verdictOf({ status, exitCode }: ToolUse): string {
  if (status === "failed") return exitCode ? `failed with exit code ${exitCode}` : "failed";
  if (status === "completed") return exitCode === undefined ? "" : `exit code ${exitCode}`;
  return status === "running" ? "running" : "no end on record";
}

/** Commands, edits and failures start open. The rest, such as reading a file, is one line until it is opened. */
export function Tool({ tool, folder }: { tool: ToolUse; folder?: string }) {
  const { title, kind, status, command, input, output, files } = tool;
  const state: State = status === "completed" ? "done" : status;
  const isCommand = kind === "execute";
  const line = (
    <>
      <Sign state={state} />
      {isCommand ? <code class="command">{revealed(command ?? title)}</code> : <span class="what">{revealed(title || kind)}</span>}
      <small class="verdict">{verdictOf(tool)}</small>
    </>
  );
  if (!input && !output && files.length === 0) {
    return (
      <div class={`tool ${state}`}>
        <div class="line">{line}</div>
      </div>
    );
  }
  const isNotable = isCommand || files.length > 0 || status === "failed";
  return (
    <Fold class={`tool ${state}`} summary={line} startsOpen={isNotable}>
      {input && !isNotable && <ToolInput json={input} />}
      <FileDiffs files={files} folder={folder} />
      {files.length > 0 && (status === "failed" || status === "unfinished") && <p class="muted">This edit may not have been made.</p>}
      {output && <Clipped text={output} keeps={isCommand ? "end" : "start"} />}
      {input && isNotable && (
        <Fold class="minor" summary="Input">
          <ToolInput json={input} />
        </Fold>
      )}
    </Fold>
  );
}

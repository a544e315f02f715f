// An agent's Markdown. Elements are made from the parser's tokens, so no text ever becomes HTML.

import markdownIt, { type Token } from "markdown-it";
import { type ComponentChild, h } from "preact";
import { memo } from "preact/compat";

import { useLink } from "./link.ts";

const parser = markdownIt({ html: false });
// Only web addresses become links. Any other link stays as plain text.
parser.validateLink = (url) => /^https?:\/\//i.test(url);

/** The parser bounds how deeply blocks nest, but not emphasis, which could overflow the stack when drawn. */
const DEEPEST = 40;
const PLAIN_TAGS = new Set(["p", "blockquote", "ul", "li", "em", "strong", "s", "thead", "tbody", "tr", "th", "td"]);

export const Markdown = memo(({ text }: { text: string }) => <div class="markdown">{draw(parser.parse(text, {}))}</div>);

/** Tokens come as a flat list, in which one opens an element and a later one closes it. */
function draw(tokens: Token[]): ComponentChild[] {
  const outer: { opening: Token; siblings: ComponentChild[] }[] = [];
  let children: ComponentChild[] = [];
  for (const token of tokens) {
    if (token.nesting === 1) {
      outer.push({ opening: token, siblings: children });
      if (outer.length <= DEEPEST) children = [];
    } else if (token.nesting === -1) {
      const { opening, siblings } = outer.pop()!;
      if (siblings !== children) siblings.push(container(opening, children));
      children = siblings;
    } else {
      children.push(leaf(token));
    }
  }
  return children;
}

function container(token: Token, children: ComponentChild[]): ComponentChild {
  if (token.hidden) return children;
  switch (token.type) {
    case "link_open":
      return <WebLink url={String(token.attrGet("href"))}>{children}</WebLink>;
    // An agent's heading must not look like one of the page's own.
    case "heading_open":
      return <h4>{children}</h4>;
    case "ordered_list_open":
      return <ol start={Number(token.attrGet("start") ?? 1)}>{children}</ol>;
    case "table_open":
      return (
        <div class="scrolls">
          <table>{children}</table>
        </div>
      );
    default:
      return PLAIN_TAGS.has(token.tag) ? h(token.tag, null, children) : children;
  }
}

function leaf(token: Token): ComponentChild {
  switch (token.type) {
    case "inline":
      return draw(token.children ?? []);
    case "code_inline":
      return <code>{token.content}</code>;
    case "code_block":
    case "fence":
      return <pre>{token.content}</pre>;
    case "softbreak":
    case "hardbreak":
      return <br />;
    case "hr":
      return <hr />;
    // Images are not loaded, since that would send their server whatever the agent had put in the
    // address.
    case "image":
      return `[image: ${token.content}] (${token.attrGet("src")})`;
    default:
      return token.content;
  }
}

function WebLink({ url, children }: { url: string; children: ComponentChild[] }) {
  const { openUrl } = useLink();
  const askHost = (event: MouseEvent) => {
    event.preventDefault();
    openUrl?.(url);
  };
  return (
    <a href={url} title={url} target="_blank" rel="noopener noreferrer" onClick={openUrl && askHost}>
      {children}
    </a>
  );
}

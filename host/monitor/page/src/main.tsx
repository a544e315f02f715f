import { render } from "preact";

import { LinkContext, type Subject, overHttp, throughHost } from "./link.ts";
import { Monitor } from "./Monitor.tsx";

const root = document.getElementById("root")!;
const isInHost = window.parent !== window;
let subject: Subject = {};

function show(news = subject) {
  subject = news;
  // A link may name its subject before it is made.
  queueMicrotask(() =>
    render(
      <LinkContext.Provider value={link}>
        <Monitor subject={subject} isAnchored={isInHost} />
      </LinkContext.Provider>,
      root,
    ),
  );
}

const link = isInHost ? throughHost(show, () => render(null, root)) : overHttp(show);
show();

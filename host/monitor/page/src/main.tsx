import { render } from "preact";

import { type Subject, overHttp, throughHost } from "./link.ts";
import { Monitor } from "./Monitor.tsx";

const root = document.getElementById("root")!;
const isInHost = window.parent !== window;
const link = isInHost ? throughHost(show, () => render(null, root)) : overHttp();

function show(subject?: Subject) {
  render(<Monitor link={link} subject={subject} />, root);
}

show(isInHost ? {} : undefined);

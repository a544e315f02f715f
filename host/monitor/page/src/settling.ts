// Keeps a click that was meant for one question from answering another that has slid under the pointer.

import type { RefObject } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";

const SETTLING_MS = 1000;

/**
 * Whether the element has stayed in place for a while. A person's own scrolling does not count as a
 * move, but the scrolling that the browser does when the content gets shorter does.
 */
export function useIsSettled<T extends HTMLElement>(): [RefObject<T | null>, boolean] {
  const element = useRef<T>(null);
  const [isSettled, setSettled] = useState(false);
  const check = useRef(() => {});

  useLayoutEffect(() => {
    const target = element.current!;
    const scroller = target.closest("main")!;
    let [lastSpot, lastRoom, timer] = ["", 0, 0];
    check.current = () => {
      const { left, top } = target.getBoundingClientRect();
      const spot = [Math.round(left), Math.round(top + scroller.scrollTop), getComputedStyle(target).visibility].join();
      const room = scroller.scrollHeight - scroller.clientHeight;
      const wasPulledBack = room < lastRoom && scroller.scrollTop >= room - 1;
      if (spot !== lastSpot || wasPulledBack) {
        setSettled(false);
        clearTimeout(timer);
        timer = window.setTimeout(() => setSettled(true), SETTLING_MS);
      }
      [lastSpot, lastRoom] = [spot, room];
    };
    const observer = new ResizeObserver(check.current);
    for (const part of [scroller, ...scroller.children]) observer.observe(part);
    return () => {
      observer.disconnect();
      clearTimeout(timer);
    };
  }, []);
  useLayoutEffect(() => check.current());

  return [element, isSettled];
}

// Whether the server is in reach, judged by how all of the page's requests fare.

import { createContext } from "preact";
import { useMemo, useState } from "preact/hooks";

import { type Link, Outage, type Tool } from "./link.ts";

export interface Trouble {
  /** True if requests fail. If false, they are only unanswered so far, and may yet succeed. */
  isLost: boolean;
  advice: string;
}

export const TroubleContext = createContext<Trouble | undefined>(undefined);

/** Gives a link that works as `inner` does, and the trouble that its requests have met. */
export function useConnection(inner: Link): [Link, Trouble | undefined] {
  const [trouble, setTrouble] = useState<Trouble>();
  const link = useMemo(() => {
    const { limitMs, advice } = inner.silence;
    let answeredAt = -Infinity;
    async function ask<T>(tool: Tool, input: object): Promise<T> {
      const askedAt = performance.now();
      // One slow request is no trouble while others are answered.
      let timer = 0;
      const awaitSilence = () => {
        const left = Math.max(askedAt, answeredAt) + limitMs - performance.now();
        if (left > 0) timer = window.setTimeout(awaitSilence, left);
        else setTrouble({ isLost: false, advice });
      };
      // An action may have to wait for an agent, so its slowness says nothing about the connection.
      if (tool !== "workflow-control") awaitSilence();
      let outage: Outage | undefined;
      try {
        return await inner.ask<T>(tool, input);
      } catch (error) {
        if (error instanceof Outage) outage = error;
        throw error;
      } finally {
        clearTimeout(timer);
        if (!outage) {
          answeredAt = performance.now();
          setTrouble(undefined);
        } else if (answeredAt <= askedAt) {
          setTrouble({ isLost: true, advice: outage.message });
        }
      }
    }
    return { ...inner, ask };
  }, [inner]);
  return [link, trouble];
}

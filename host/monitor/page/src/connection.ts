// Whether the server is in reach, judged by how all of the page's requests fare.

import { createContext } from "preact";
import { useMemo, useState } from "preact/hooks";

import { type Link, Outage, type Tool } from "./link.ts";

export interface Trouble {
  /** Requests fail. Otherwise they only go unanswered, and may yet arrive. */
  isLost: boolean;
  advice: string;
}

export const TroubleContext = createContext<Trouble | undefined>(undefined);

/** Gives a link that works as `inner` does, and the trouble that its requests have met. */
export function useConnection(inner: Link): [Link, Trouble | undefined] {
  const [trouble, setTrouble] = useState<Trouble>();
  const link = useMemo(() => {
    let answers = 0;
    async function ask<T>(tool: Tool, input: object): Promise<T> {
      const answersBefore = answers;
      // One slow request is no trouble while others are answered, and an action may wait for an agent.
      const isSilent = () => answers === answersBefore && tool !== "workflow-control";
      const timer = setTimeout(() => isSilent() && setTrouble({ isLost: false, advice: inner.silence.advice }), inner.silence.limitMs);
      let outage: Outage | undefined;
      try {
        return await inner.ask<T>(tool, input);
      } catch (error) {
        if (error instanceof Outage) outage = error;
        throw error;
      } finally {
        clearTimeout(timer);
        if (!outage) {
          answers++;
          setTrouble(undefined);
        } else if (answers === answersBefore) {
          setTrouble({ isLost: true, advice: outage.message });
        }
      }
    }
    return { ...inner, ask };
  }, [inner]);
  return [link, trouble];
}

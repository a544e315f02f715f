// Text that a person has typed and not yet sent. It survives a move to another view, and a reload.

import { useState } from "preact/hooks";

function openStore(): Pick<Storage, "getItem" | "setItem" | "removeItem"> {
  try {
    return sessionStorage;
  } catch {
    // A host's sandbox may forbid storage.
    const drafts = new Map<string, string>();
    return { getItem: (key) => drafts.get(key) ?? null, setItem: (key, text) => drafts.set(key, text), removeItem: (key) => drafts.delete(key) };
  }
}

const store = openStore();

export interface Draft {
  text: string;
  setText(text: string): void;
  /** Call it once `text` has been sent. If the person has typed on meanwhile, the draft is kept. */
  forget(): void;
}

/** `key` must not change while the component is shown. */
export function useDraft(key: string, initial = ""): Draft {
  const [text, show] = useState(() => store.getItem(key) ?? initial);
  return {
    text,
    setText(text) {
      show(text);
      store.setItem(key, text);
    },
    forget() {
      if (store.getItem(key) !== text) return;
      show(initial);
      store.removeItem(key);
    },
  };
}

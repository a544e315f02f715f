// Text that a person has typed and not yet sent. It outlasts a look elsewhere, and a reload.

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

/** `key` must not change while the component is shown. Setting `undefined` forgets the draft. */
export function useDraft(key: string, initial = ""): [string, (text?: string) => void] {
  const [draft, setDraft] = useState(() => store.getItem(key) ?? undefined);
  const keep = (text?: string) => {
    setDraft(text);
    if (text === undefined) store.removeItem(key);
    else store.setItem(key, text);
  };
  return [draft ?? initial, keep];
}

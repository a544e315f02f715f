// Where in the page a person is. In a browser that is the address, as in `#RUN?tab=Log&call=3`.

import { useCallback, useEffect, useState } from "preact/hooks";

const NUMBERS = ["call", "page"] as const;
const TEXTS = ["tab", "find", "state", "query", "project", "list"] as const;

export interface Place {
  runId?: string;
  tab?: string;
  /** The index of the call that is open. */
  call?: number;
  /** The timeline's search and filter. */
  find?: string;
  state?: string;
  /** The search, the filter and the page of the list of runs. Pages count from 0. */
  query?: string;
  project?: string;
  page?: number;
  /** Set while the list of runs fills a narrow window. */
  list?: string;
}

/** `replace` is for a step that Back should skip, such as a letter that is typed. */
export type Go = (change: Partial<Place>, how?: "push" | "replace") => void;

function read(hash: string): Place {
  const [runId, search] = hash.slice(1).split("?");
  const fields = new URLSearchParams(search);
  const place: Place = { runId: runId || undefined };
  for (const name of TEXTS) place[name] = fields.get(name) || undefined;
  for (const name of NUMBERS) place[name] = /^\d{1,9}$/.test(fields.get(name) ?? "") ? Number(fields.get(name)) : undefined;
  return place;
}

function write(place: Place): string {
  const fields = new URLSearchParams();
  for (const name of [...TEXTS, ...NUMBERS]) {
    const value = String(place[name] ?? "");
    if (value) fields.set(name, value);
  }
  return `#${place.runId ?? ""}${fields.size > 0 ? `?${fields}` : ""}`;
}

/** A panel in a host has no address of its own, and must leave the host's history alone. */
export function usePlace(hasAddress: boolean): [Place, Go] {
  const [place, setPlace] = useState<Place>(() => (hasAddress ? read(location.hash) : {}));
  useEffect(() => {
    if (!hasAddress) return;
    const follow = () => setPlace(read(location.hash));
    addEventListener("hashchange", follow);
    return () => removeEventListener("hashchange", follow);
  }, [hasAddress]);

  const go = useCallback<Go>(
    (change, how = "push") => {
      if (!hasAddress) return setPlace((last) => ({ ...last, ...change }));
      const hash = write({ ...read(location.hash), ...change });
      if (hash !== location.hash) history[`${how}State`](null, "", hash);
      setPlace(read(hash));
    },
    [hasAddress],
  );
  return [place, go];
}

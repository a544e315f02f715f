/** A stack trace, or the source offset of a marked `throw` or `return`. */
export type Place = string | number | undefined;

export interface Fault {
  code?: string;
  message: string;
  /** The first that lies in the script is reported. */
  places: Place[];
}

/** Each function queues one effect for the host. Strings must be well formed. */
export interface Host {
  agent(id: number, input: string, site: Place): void;
  checkpoint(id: number, input: string, site: Place): void;
  log(text: string): void;
  phase(title: string): void;
  warning(fault: Fault): void;
  unhandled(fault: Fault): void;
  returned(json: string | undefined): void;
  threw(fault: Fault): void;
}

/** What the parser wraps around each value that is thrown, unpacked, or returned at the top level. */
export interface Marks {
  threw<T>(offset: number, value: T): T;
  unpacked<T>(offset: number, value: T): T;
  returned<T>(offset: number, value: T): T;
}

/** What the runtime calls. */
export interface EntryPoints {
  run(body: (marks: Marks) => () => Promise<unknown>): void;
  resolve(id: number, json: string): void;
  reject(id: number, code: string, message: string, recoverable: boolean, label?: string): void;
  /** A promise was rejected with no handler, or got its first handler afterwards. */
  track(promise: Promise<unknown>, reason: unknown, handled: boolean): void;
  /** A microtask threw. */
  uncaught(error: unknown): void;
  /** The job queue is empty. */
  idle(): void;
}

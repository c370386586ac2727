// What calls take. Times are in seconds.

/** A thread id: any text of 1 to 256 bytes except "." and "..", or an integer. */
export type SessionId = string | number | bigint;

export interface ClientOptions {
  /** By default KERNELBOX_URL, else http://127.0.0.1:8080. */
  url?: string;
  /** By default KERNELBOX_API_KEY, else the key that a daemon on this machine generated. */
  apiKey?: string;
  /** Seconds to keep trying through overload or a restart of the daemon; 60 by default. */
  retryFor?: number;
}

export interface CallOptions {
  /** Ends the call, which rejects with the signal's reason. A cell or a command is stopped too. */
  signal?: AbortSignal;
}

/** How to set a session up when a call has to create it. */
export interface SessionOptions {
  profile?: string;
  env?: Record<string, string>;
  labels?: Record<string, string>;
  /** Seconds from its start until it ends, whatever it is doing. */
  ttl?: number;
  /** Seconds without a call until its sandbox is freed. */
  idleTtl?: number;
}

/** A place in a graph's history. */
export interface Step {
  id: string;
  parents?: { id: string; input?: boolean }[];
  more?: boolean;
  replay?: string;
}

export interface StepOptions extends CallOptions {
  /** Moves the session to this place first. The `timeTravel` option of the tool and the backend sets it. */
  step?: Step;
}

interface RunOptions extends StepOptions {
  /** Seconds from its start; by default the daemon's. */
  timeout?: number;
  /** Leaves any pending notice for the model's next call. */
  observe?: boolean;
  sessionOptions?: SessionOptions;
}

export interface ExecuteOptions extends RunOptions {
  language?: "python" | "bash";
  /** The budget of `Reply.text`; by default the daemon's. */
  maxOutputChars?: number;
  /** Saves the state after the cell, as `Reply.checkpoint`. */
  checkpoint?: boolean;
  /** A later call with this key gets this call's reply; by default random. */
  idempotencyKey?: string;
}

export interface CommandOptions extends RunOptions {
  cwd?: string;
  env?: Record<string, string>;
  /** With base64 the output is exact to the byte. */
  encoding?: "utf-8" | "base64";
  /** Names it for `cancelCommand`. */
  commandId?: string;
}

/** Text is written as UTF-8. Node's and the web's readable streams are async iterables. */
export type UploadSource = string | Uint8Array | Blob | AsyncIterable<Uint8Array | string>;

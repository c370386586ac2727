// What calls give: the HTTP API's fields in camelCase.

/** One of these values, or one that a newer daemon has added. */
type Open<Known extends string> = Known | (string & {});

export type SessionStatus = Open<"starting" | "idle" | "busy" | "hibernated" | "expired">;
export type CellStatus = Open<"ok" | "error" | "timeout" | "interrupted" | "crashed" | "aborted">;

/** A thread's sandbox. */
export interface Session {
  id: string;
  status: SessionStatus;
  kernelId: string;
  profile: string;
  labels: Record<string, string>;
  /** How many kernels it has had. */
  generation: number;
  /** The number of the latest cell. */
  executions: number;
  createdAt: Date;
  lastUsedAt: Date;
  expiresAt?: Date;
  ttl?: number;
  idleTtl: number;
}

/** The outcome of a cell. */
export interface Reply {
  status: CellStatus;
  /** The whole outcome, written and cut to size for a model. */
  text: string;
  stdout: string;
  stderr: string;
  /** The last expression's value as text, if it had one. */
  result?: string;
  error?: { name: string; value: string; traceback: string };
  displays: Display[];
  /** What the cell made or changed under /workspace. */
  files: FileInfo[];
  truncated: boolean;
  /** What became of the variables. */
  state: Open<"kept" | "restored" | "rewound" | "lost">;
  generation: number;
  /** An earlier request with the same idempotency key ran the code. */
  replayed: boolean;
  executionId: string;
  durationMs: number;
  /** The one that the call asked for. If that failed, `text` says why. */
  checkpoint?: Checkpoint;
}

/** A plot or other rich output, by MIME type. Binary types are in base64. */
export interface Display {
  data: Record<string, unknown>;
}

/** A piece of streamed output, or the size of a gap where the reader fell far behind. */
export type Output = { type: "stdout" | "stderr"; text: string } | { type: "omitted"; bytes: number };
export type CellEvent = Output | ({ type: "display" } & Display) | { type: "reply"; reply: Reply };
export type CommandEvent = Output | { type: "result"; result: CommandResult };

/** The outcome of a shell command. */
export interface CommandResult {
  exitCode: number;
  /** Both streams, interleaved. */
  output: string;
  stdout: string;
  stderr: string;
  truncated: boolean;
  timedOut: boolean;
  cancelled: boolean;
  diskFull: boolean;
  durationMs: number;
  /** Tells of lost files, once, and of hosts that the command was refused. */
  notice?: string;
}

/** A cell in a session's history. */
export interface Execution {
  id: string;
  number: number;
  source: Open<"api" | "notebook">;
  language: string;
  code: string;
  status: CellStatus | "running";
  text: string;
  startedAt: Date;
  durationMs: number;
}

/** A session's saved variables and files. */
export interface Checkpoint {
  id: string;
  kind: Open<"manual" | "auto" | "step">;
  createdAt: Date;
  /** The number of the last cell before it. */
  execution: number;
  bytes: number;
  /** What it added to the store. */
  storedBytes: number;
  /** The variables and files that it lacks. */
  skipped: { name: string; reason: string }[];
}

/** The kernel's variables. `truncated` says that there are more. */
export interface Namespace {
  variables: { name: string; type: string; size?: number; shape?: number[] }[];
  truncated: boolean;
}

/** What a sandbox is using now. `pids` counts processes and threads. */
export interface Usage {
  memoryBytes: number;
  diskBytes: number;
  pids: number;
}

export interface FileInfo {
  path: string;
  size: number;
}

/** A listing. `truncated` says that there are more entries. */
export interface Directory {
  path: string;
  entries: DirectoryEntry[];
  truncated: boolean;
}

export interface DirectoryEntry {
  name: string;
  type: Open<"file" | "directory" | "symlink" | "other">;
  size: number;
  mode: number;
  modifiedAt: Date;
}

/** Something that happened to one of the tenant's sessions. After `events.missed`, list them again. */
export interface SessionEvent {
  id: string;
  type: Open<
    | `session.${"started" | "woken" | "restored" | "deleted" | "hibernated" | "expired"}`
    | `execution.${"started" | "ended"}`
    | `checkpoint.${"taken" | "failed"}`
    | "kernel.lost"
    | "events.missed"
  >;
  time: Date;
  session?: string;
  execution?: number;
  detail?: string;
}

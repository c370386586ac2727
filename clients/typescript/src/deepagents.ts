// A Deep Agents backend on kernelboxd. Needs deepagents.

import { AsyncLocalStorage } from "node:async_hooks";
import { randomUUID } from "node:crypto";
import {
  BaseSandbox,
  type ExecuteResponse,
  type FileDownloadResponse,
  type FileOperationError,
  type FileUploadResponse,
} from "deepagents";
import { Client } from "./client.js";
import { blamesArguments, KernelBoxError, refuseUnknown } from "./errors.js";
import { currentRun, getSessionIdFromConfig, threadOf } from "./graph/run.js";
import { fromStep } from "./graph/travel.js";
import type { SessionId, SessionOptions, StepOptions } from "./options.js";
import type { CommandResult } from "./results.js";
import { sessionText } from "./wire.js";

export interface KernelBoxSandboxOptions {
  /** The session to use, created when first needed; by default each run's thread id. */
  sessionId?: SessionId;
  /** The profile, environment, labels and lifetimes of the sessions that it creates. */
  sessionOptions?: SessionOptions;
  client?: Client;
  /** Seconds for a command; by default the daemon's. */
  timeout?: number;
  /** As for `KernelBoxTool`. Give both the same value if they share a session. */
  timeTravel?: boolean;
}

type Settings = Omit<KernelBoxSandboxOptions, "sessionId">;
type Args<Method extends "ls" | "read" | "grep" | "glob" | "delete"> = Parameters<BaseSandbox[Method]>;

/** As timeout(1) reports it. */
const TIMED_OUT = 124;
const NOT_RUN = 126;
/** Deep Agents reads `id` before any run. No session can have this one, so threads cannot come to share it. */
const NO_THREAD = ".";

/** The daemon's codes that are about one file, as Deep Agents names them. */
const FILE_ERRORS = new Map<string, FileOperationError>([
  ["file_not_found", "file_not_found"],
  ["session_not_found", "file_not_found"],
  ["permission_denied", "permission_denied"],
  ["is_directory", "is_directory"],
  ["invalid_path", "invalid_path"],
  ["not_directory", "invalid_path"],
  ["not_regular_file", "invalid_path"],
  ["symlink_loop", "invalid_path"],
]);

/** The file tools run commands too, and parse their output, so a notice must stay out of those. */
const inFileTool = new AsyncLocalStorage<true>();

/**
 * Gives a deep agent the shell and files of a kernelboxd session. A `KernelBoxTool` on the same
 * session sees the same files. Only a sandbox from `create` is ever destroyed.
 */
export class KernelBoxSandbox extends BaseSandbox {
  readonly #sessionId: string | undefined;
  readonly #client: Client;
  readonly #settings: Settings;
  #owned = false;

  constructor(options: KernelBoxSandboxOptions = {}) {
    if (typeof options !== "object")
      throw new TypeError("KernelBoxSandbox takes options, as in { sessionId }.");
    const { sessionId, client, sessionOptions, timeout, timeTravel, ...rest } = options;
    refuseUnknown("KernelBoxSandbox", rest);
    super();
    this.#sessionId = sessionId === undefined ? undefined : sessionText(sessionId);
    this.#client = client ?? new Client();
    this.#settings = { sessionOptions, timeout, timeTravel };
  }

  /** Starts a new session, which `close` destroys. */
  static async create(settings: Settings = {}): Promise<KernelBoxSandbox> {
    if ("sessionId" in settings)
      throw new TypeError("create picks the id. To choose it, use the constructor.");
    const sandbox = new KernelBoxSandbox({ ...settings, sessionId: randomUUID() });
    await sandbox.#client.ensureSession(sandbox.id, settings.sessionOptions);
    sandbox.#owned = true;
    return sandbox;
  }

  /** Reconnects to a session that exists, or throws `NotFoundError`. */
  static async attach(sessionId: SessionId, settings: Settings = {}): Promise<KernelBoxSandbox> {
    const sandbox = new KernelBoxSandbox({ ...settings, sessionId });
    await sandbox.#client.getSession(sessionId);
    return sandbox;
  }

  /** The session that a call made here would use. If that depends on a thread and there is none, ".". */
  get id(): string {
    return this.#sessionId ?? threadOf(currentRun()) ?? NO_THREAD;
  }

  /** Destroys the session if `create` made it. */
  async close(): Promise<void> {
    if (this.#owned) await this.#client.deleteSession(this.id);
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  /** Runs a shell command beside the kernel. */
  async execute(command: string): Promise<ExecuteResponse> {
    const { sessionOptions, timeout } = this.#settings;
    const options = { sessionOptions, timeout: timeout || undefined, observe: inFileTool.getStore() };
    try {
      return ran(
        await this.#call((id, place) => this.#client.runCommand(id, command, { ...options, ...place })),
      );
    } catch (error) {
      // The rest must throw: file tools parse output, and would take an outage for an empty folder.
      if (!(error instanceof KernelBoxError && blamesArguments(error))) throw error;
      return { output: `The command was not run. ${error.detail}`, exitCode: NOT_RUN, truncated: false };
    }
  }

  /** Writes files, in order, to absolute paths. Each succeeds or fails by itself. */
  async uploadFiles(files: [string, Uint8Array][]): Promise<FileUploadResponse[]> {
    const { sessionOptions } = this.#settings;
    if (sessionOptions) {
      // An upload would create the session without them.
      await this.#client.ensureSession(this.#session(), { ...sessionOptions, signal: currentRun().signal });
    }
    const responses: FileUploadResponse[] = [];
    for (const [path, content] of files) {
      const upload = this.#call((id, place) => this.#client.upload(id, absolute(path), content, place));
      responses.push({ path, error: await upload.then(() => null, fileError) });
    }
    return responses;
  }

  /** Reads files, in order, from absolute paths. Each succeeds or fails by itself. */
  async downloadFiles(paths: string[]): Promise<FileDownloadResponse[]> {
    const responses: FileDownloadResponse[] = [];
    for (const path of paths) {
      try {
        const content = await this.#call((id, place) => this.#client.download(id, absolute(path), place));
        responses.push({ path, content, error: null });
      } catch (error) {
        responses.push({ path, content: null, error: fileError(error) });
      }
    }
    return responses;
  }

  override ls(...args: Args<"ls">): ReturnType<BaseSandbox["ls"]> {
    return inFileTool.run(true, () => super.ls(...args));
  }

  override read(...args: Args<"read">): ReturnType<BaseSandbox["read"]> {
    return inFileTool.run(true, () => super.read(...args));
  }

  override grep(...args: Args<"grep">): ReturnType<BaseSandbox["grep"]> {
    return inFileTool.run(true, () => super.grep(...args));
  }

  override glob(...args: Args<"glob">): ReturnType<BaseSandbox["glob"]> {
    return inFileTool.run(true, () => super.glob(...args));
  }

  override delete(...args: Args<"delete">): ReturnType<BaseSandbox["delete"]> {
    return inFileTool.run(true, () => super.delete(...args));
  }

  #session(): string {
    return this.#sessionId ?? getSessionIdFromConfig(currentRun());
  }

  async #call<T>(call: (id: string, place: StepOptions) => Promise<T>): Promise<T> {
    const [id, run] = [this.#session(), currentRun()];
    const { signal } = run;
    return this.#settings.timeTravel
      ? fromStep(run, (step) => call(id, { signal, step }))
      : call(id, { signal });
  }
}

function ran(result: CommandResult): ExecuteResponse {
  let { output, exitCode } = result;
  if (result.timedOut) {
    output += "\n[The command timed out and was stopped. Run long work in the background.]";
    exitCode = TIMED_OUT;
  } else if (result.cancelled) {
    output += "\n[The command was cancelled.]";
  } else if (result.diskFull) {
    output += "\n[The command was stopped: the disk is full. Delete some files.]";
  }
  if (result.notice) output += `\n[NOTICE: ${result.notice}]`;
  return { output, exitCode, truncated: result.truncated };
}

function absolute(path: string): string {
  if (!path.startsWith("/")) throw new KernelBoxError("invalid_path", "Deep Agents paths are absolute.");
  return path;
}

/** Names a failure that is about one file, and throws any other. */
function fileError(error: unknown): FileOperationError {
  if (!(error instanceof KernelBoxError)) throw error;
  const named = FILE_ERRORS.get(error.code);
  if (named) return named;
  if (!blamesArguments(error) && !["disk_full", "session_expired"].includes(error.code)) throw error;
  // Deep Agents has no name for these, and shows the model whatever it is given.
  return error.message as FileOperationError;
}

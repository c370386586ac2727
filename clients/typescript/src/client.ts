import { cellCall, commandCall, interruptCall } from "./calls.js";
import { Endpoint } from "./endpoint.js";
import { refuseUnknown } from "./errors.js";
import type * as In from "./options.js";
import { json, lifecycle, nothing, pieces, progress, type Reader, readBytes } from "./readers.js";
import type * as Out from "./results.js";
import { type Call, LONGEST_WAIT, send, stream } from "./transport.js";
import { Upload } from "./upload.js";
import { checkId, filePath, query, selectors, sessionPath, sessionText } from "./wire.js";

/** The daemon's bound on saving or loading a checkpoint. */
const LONGEST_SAVE = LONGEST_WAIT + 600;
/** The daemon writes to a stream of events every 15 s. */
const LONGEST_QUIET = 60;

const session = json<Out.Session>("status");

/** A kernelboxd daemon. It is free to make, and there is nothing to close. Times are in seconds. */
export class Client {
  readonly #endpoint: Endpoint;

  constructor(options: In.ClientOptions = {}) {
    if (typeof options !== "object") throw new TypeError("Client takes { url, apiKey, retryFor }.");
    this.#endpoint = new Endpoint(options);
  }

  get url(): string {
    return this.#endpoint.url;
  }

  /** Runs a cell at most once, creating the session if needed. Failing code is a Reply too. */
  async execute(id: In.SessionId, code: string, options: In.ExecuteOptions = {}): Promise<Out.Reply> {
    return send(this.#endpoint, {
      ...cellCall(this.#endpoint, id, code, options),
      reader: json<Out.Reply>("status"),
    });
  }

  /** Like `execute`, but yields outputs and then the reply. Leaving the loop early stops the cell. */
  async *streamExecute(
    id: In.SessionId,
    code: string,
    options: In.ExecuteOptions = {},
  ): AsyncGenerator<Out.CellEvent, void> {
    const reader = progress<Out.CellEvent, Out.Reply>("status");
    const reply = yield* stream(this.#endpoint, { ...cellCall(this.#endpoint, id, code, options), reader });
    yield { type: "reply", reply };
  }

  /** Stops the running cell, or just the call with that key. Says whether there was one. */
  async interrupt(
    id: In.SessionId,
    options: In.CallOptions & { idempotencyKey?: string } = {},
  ): Promise<boolean> {
    const { idempotencyKey, signal, ...rest } = options;
    refuseUnknown("interrupt", rest);
    return (await send(this.#endpoint, { ...interruptCall(id, idempotencyKey), signal })).interrupted;
  }

  /** Starts a new kernel. Variables are lost and files stay. */
  async restart(id: In.SessionId, { signal }: In.CallOptions = {}): Promise<Out.Session> {
    return this.#send("POST", sessionPath(id, "restart"), session, { signal, repeatable: false });
  }

  /** Describes the kernel's variables. */
  async variables(id: In.SessionId, { signal, step }: In.StepOptions = {}): Promise<Out.Namespace> {
    const path = sessionPath(id, "variables") + query({ step });
    return this.#send("GET", path, json<Out.Namespace>("variables"), { signal });
  }

  /** Yields the session's history, fetching pages as needed. */
  async *executions(id: In.SessionId, { signal }: In.CallOptions = {}): AsyncGenerator<Out.Execution, void> {
    yield* this.#pages<"executions", Out.Execution>("executions", sessionPath(id, "executions"), {}, signal);
  }

  /** Measures the session's sandbox without waking or renewing it. */
  async usage(id: In.SessionId, { signal }: In.CallOptions = {}): Promise<Out.Usage> {
    return this.#send("GET", sessionPath(id, "usage"), json<Out.Usage>("memoryBytes"), { signal });
  }

  /** Saves the variables and files. `skipped` names what could not be saved. */
  async checkpoint(id: In.SessionId, { signal }: In.CallOptions = {}): Promise<Out.Checkpoint> {
    const reader = json<Out.Checkpoint>("id");
    return this.#send("POST", sessionPath(id, "checkpoints"), reader, { signal, patience: LONGEST_SAVE });
  }

  /** Lists the session's checkpoints, oldest first, without waking or renewing it. */
  async checkpoints(id: In.SessionId, { signal }: In.CallOptions = {}): Promise<Out.Checkpoint[]> {
    const reader = json<{ checkpoints: Out.Checkpoint[] }>("checkpoints");
    return (await this.#send("GET", sessionPath(id, "checkpoints"), reader, { signal })).checkpoints;
  }

  /** Puts the variables and files back to a checkpoint. */
  async restore(
    id: In.SessionId,
    checkpointId: string,
    { signal }: In.CallOptions = {},
  ): Promise<Out.Session> {
    // A second restore could take back another caller's cell.
    const settings = {
      body: { checkpoint: checkpointId },
      signal,
      repeatable: false,
      patience: LONGEST_SAVE,
    };
    return this.#send("POST", sessionPath(id, "restore"), session, settings);
  }

  /** Makes the new, independent session `to` from the present state or a checkpoint. */
  async fork(
    id: In.SessionId,
    to: In.SessionId,
    options: In.CallOptions & { checkpointId?: string } = {},
  ): Promise<Out.Session> {
    // After either mistake the daemon would fork the present state.
    const { checkpointId, signal, ...rest } = options;
    refuseUnknown("fork", rest);
    if (checkpointId === "") throw new TypeError("A checkpoint id cannot be empty.");
    const body = { to: sessionText(to), checkpoint: checkpointId };
    const settings = { body, signal, repeatable: false, patience: LONGEST_SAVE };
    return this.#send("POST", sessionPath(id, "fork"), session, settings);
  }

  /** Saves the session and frees its sandbox. The next cell, command or file call wakes it. */
  async hibernate(id: In.SessionId, { signal }: In.CallOptions = {}): Promise<Out.Session> {
    return this.#send("POST", sessionPath(id, "hibernate"), session, { signal, patience: LONGEST_SAVE });
  }

  /** Gets the session, creating it if needed. */
  async ensureSession(
    id: In.SessionId,
    options: In.SessionOptions & In.CallOptions = {},
  ): Promise<Out.Session> {
    const { signal, ...body } = options;
    return this.#send("PUT", sessionPath(id), session, { body, signal });
  }

  /** Gets the session without waking or renewing it. */
  async getSession(id: In.SessionId, { signal }: In.CallOptions = {}): Promise<Out.Session> {
    return this.#send("GET", sessionPath(id), session, { signal });
  }

  /** Yields the sessions with all these labels and this status, fetching pages as needed. */
  async *listSessions(
    options: In.CallOptions & { labels?: Record<string, string>; status?: Out.SessionStatus } = {},
  ): AsyncGenerator<Out.Session, void> {
    const { labels, status, signal, ...rest } = options;
    refuseUnknown("listSessions", rest);
    yield* this.#pages<"sessions", Out.Session>(
      "sessions",
      "/v1/sessions",
      { label: selectors(labels), status },
      signal,
    );
  }

  /** Removes the session with its variables and files, if it exists. */
  async deleteSession(id: In.SessionId, { signal }: In.CallOptions = {}): Promise<void> {
    await this.#send("DELETE", sessionPath(id), nothing, { signal });
  }

  /** Removes the sessions that have all these labels, and counts them. */
  async deleteSessions(options: In.CallOptions & { labels: Record<string, string> }): Promise<number> {
    const { labels, signal, ...rest } = options;
    refuseUnknown("deleteSessions", rest);
    const label = selectors(labels);
    if (!label.length) throw new TypeError("Give at least one label to choose the sessions to delete.");
    const reader = json<{ deleted: number }>("deleted");
    return (await this.#send("DELETE", `/v1/sessions${query({ label })}`, reader, { signal })).deleted;
  }

  /** Runs a bash script beside the kernel. It is never sent again once it may have run. */
  async runCommand(
    id: In.SessionId,
    command: string,
    options: In.CommandOptions = {},
  ): Promise<Out.CommandResult> {
    const reader = json<Out.CommandResult>("exitCode");
    return send(this.#endpoint, { ...commandCall(id, command, options), reader });
  }

  /** Like `runCommand`, but yields output and then the result. Leaving the loop early stops it. */
  async *streamCommand(
    id: In.SessionId,
    command: string,
    options: In.CommandOptions = {},
  ): AsyncGenerator<Out.CommandEvent, void> {
    const reader = progress<Out.CommandEvent, Out.CommandResult>("exitCode");
    const result = yield* stream(this.#endpoint, { ...commandCall(id, command, options), reader });
    yield { type: "result", result };
  }

  /** Stops a command and the processes that it started. */
  async cancelCommand(id: In.SessionId, commandId: string, { signal }: In.CallOptions = {}): Promise<void> {
    const path = sessionPath(id, "commands", checkId(commandId, "A command id"));
    await this.#send("DELETE", path, nothing, { signal });
  }

  /** Writes a file whole or not at all, making its parents and the session if needed. */
  async upload(
    id: In.SessionId,
    path: string,
    data: In.UploadSource,
    { signal, step }: In.StepOptions = {},
  ): Promise<Out.FileInfo> {
    const body = new Upload(data);
    try {
      const reader = json<Out.FileInfo>("path");
      return await this.#send("PUT", filePath(id, "files", path, { step }), reader, { body, signal });
    } finally {
      body.close();
    }
  }

  /** Reads a whole file. */
  async download(id: In.SessionId, path: string, { signal, step }: In.StepOptions = {}): Promise<Uint8Array> {
    return this.#send("GET", filePath(id, "files", path, { step }), { read: readBytes }, { signal });
  }

  /** Yields a file in pieces. A download that is cut short throws. */
  async *streamDownload(
    id: In.SessionId,
    path: string,
    { signal, step }: In.StepOptions = {},
  ): AsyncGenerator<Uint8Array, void> {
    const route = filePath(id, "files", path, { step });
    yield* stream(this.#endpoint, { method: "GET", path: route, reader: pieces(), signal });
  }

  async listDirectory(
    id: In.SessionId,
    path = "/workspace",
    { signal, step }: In.StepOptions = {},
  ): Promise<Out.Directory> {
    const reader = json<Out.Directory>("entries");
    return this.#send("GET", filePath(id, "directory", path, { step }), reader, { signal });
  }

  /** Removes a file or an empty directory, or with `recursive` a whole tree. */
  async deleteFile(
    id: In.SessionId,
    path: string,
    options: In.StepOptions & { recursive?: boolean } = {},
  ): Promise<void> {
    const { recursive, signal, step } = options;
    const route = filePath(id, "files", path, { recursive, step });
    await this.#send("DELETE", route, nothing, { signal, repeatable: false });
  }

  /**
   * Follows the tenant's sessions, from now or from after the event with the id `after`. It resolves
   * once the daemon is listening, and reconnects until the signal fires or the loop is left.
   */
  async events({
    after,
    signal,
  }: In.CallOptions & { after?: string } = {}): Promise<AsyncGenerator<Out.SessionEvent, void>> {
    const events = stream(this.#endpoint, {
      method: "GET",
      path: "/v1/events",
      reader: lifecycle(after),
      patience: LONGEST_QUIET,
      lifetime: Number.POSITIVE_INFINITY,
      signal,
    });
    await events.next();
    return events as AsyncGenerator<Out.SessionEvent, void>;
  }

  #send<T>(
    method: Call<never, T>["method"],
    path: string,
    reader: Reader<never, T>,
    settings: Partial<Call<never, T>>,
  ): Promise<T> {
    return send(this.#endpoint, { ...settings, method, path, reader });
  }

  async *#pages<Field extends string, T>(
    field: Field,
    path: string,
    filter: object,
    signal?: AbortSignal,
  ): AsyncGenerator<T, void> {
    const reader = json<Record<Field, T[]> & { nextCursor?: string }>(field);
    let cursor: string | undefined;
    do {
      const page = await this.#send("GET", path + query({ ...filter, cursor }), reader, { signal });
      yield* page[field];
      cursor = page.nextCursor;
    } while (cursor);
  }
}

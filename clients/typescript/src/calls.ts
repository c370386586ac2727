// The calls that run code, and how to stop them.

import { randomUUID } from "node:crypto";
import type { Endpoint } from "./endpoint.js";
import { NotFoundError } from "./errors.js";
import type { CommandOptions, ExecuteOptions, SessionId } from "./options.js";
import { json } from "./readers.js";
import { type Call, LONGEST_WAIT, pause, send } from "./transport.js";
import { sessionPath } from "./wire.js";

/** The daemon's default --max-timeout: the most that a call with no timeout of its own is likely to get. */
const LONGEST_RUN = 3600;
const CANCEL_PATIENCE = 10;
/** A cancellation travels on its own connection and can overtake the call that it is for. */
const CANCEL_PAUSES = [0, 0.05, 0.25];

type Unread = Omit<Call<never, never>, "reader">;

export function cellCall(endpoint: Endpoint, id: SessionId, code: string, options: ExecuteOptions): Unread {
  const { signal, sessionOptions, ...fields } = options;
  const idempotencyKey = options.idempotencyKey || randomUUID();
  return {
    method: "POST",
    path: sessionPath(id, "execute"),
    body: { session: sessionOptions, ...fields, code, idempotencyKey },
    patience: patienceFor(options.timeout),
    signal,
    cancel: () => cancelCell(endpoint, id, idempotencyKey),
  };
}

/** A command needs no `cancel`, because a hang-up kills it. */
export function commandCall(id: SessionId, command: string, options: CommandOptions): Unread {
  const { signal, sessionOptions, ...fields } = options;
  return {
    method: "POST",
    path: sessionPath(id, "commands"),
    body: { session: sessionOptions, ...fields, command },
    patience: patienceFor(options.timeout),
    repeatable: false,
    signal,
  };
}

export function interruptCall(id: SessionId, idempotencyKey?: string): Call<never, { interrupted: boolean }> {
  return {
    method: "POST",
    path: sessionPath(id, "interrupt"),
    body: { idempotencyKey },
    reader: json("interrupted"),
    repeatable: Boolean(idempotencyKey), // without a key, a second request could stop the next cell
  };
}

/** Stops a cell whose caller has left. Failure is only a warning: an error may be on its way up. */
async function cancelCell(endpoint: Endpoint, id: SessionId, idempotencyKey: string): Promise<void> {
  const call = { ...interruptCall(id, idempotencyKey), retryFor: 0, patience: CANCEL_PATIENCE };
  for (const seconds of CANCEL_PAUSES) {
    await pause(seconds);
    try {
      if ((await send(endpoint, call)).interrupted) return;
    } catch (error) {
      if (error instanceof NotFoundError) continue;
      process.emitWarning(
        `Could not cancel a cell, which may run until its timeout: ${error}`,
        "KernelBoxWarning",
      );
      return;
    }
  }
}

/** The daemon judges the timeout. Here it need only fit a timer. */
function patienceFor(timeout = 0): number {
  return LONGEST_WAIT + (timeout > 0 ? Math.min(timeout, 1e6) : LONGEST_RUN);
}

import { MusterError } from '../../src/model/errors.js';
import type { Muster } from '../../src/service/muster.js';
import type { Input, OperationName, Output } from '../../src/service/operations/index.js';
import type { Document, World } from '../support/world.js';
import type { Dice } from './dice.js';
import type { Call, Owed } from './owed.js';
import type { Promises } from './promises.js';
import { tokenOf } from './scenario.js';

export interface Stage {
  world: World;
  dice: Dice;
  promises: Promises;
  owed: Owed;
  /** How often each thing really happened. */
  count(what: string): void;
}

export type Actor = (stage: Stage) => unknown;

export const isSilence = (error: unknown) => error instanceof MusterError && error.code === 'unavailable';

/** Sends without waiting. A refusal is an answer; anything else that is thrown is a bug. */
export function send<T>(
  { world }: Stage,
  request: (muster: Muster) => Promise<T>,
  acknowledged: (answer: T) => void = () => {},
  refused: (error: MusterError) => void = () => {},
) {
  world
    .viaNetwork(request)
    .then(acknowledged, (error) => {
      if (!(error instanceof MusterError)) throw error;
      if (!isSilence(error)) refused(error);
    })
    .catch((error) => world.fail(error));
}

function withToken<N extends OperationName>(caller: string, name: N, input: Input<N>) {
  return async (muster: Muster) => muster.call(name, await muster.authenticate(tokenOf(caller)), input);
}

function note({ owed, promises }: Stage, caller: string, name: string, input: Document): Call {
  const pool =
    input.pool ?? promises.poolOf(input.id) ?? owed.grants.find((call) => call.answer?.id === input.id)?.pool;
  return owed.sent({ name, caller, pool, input });
}

/** A call with the token of `caller`, which the oracle hears of. Each caller asks only for what is within its pools. */
export function ask<N extends OperationName>(
  stage: Stage,
  caller: string,
  name: N,
  input: Input<N>,
  acknowledged?: (answer: Output<N>) => void,
) {
  const call = note(stage, caller, name, input);
  send(
    stage,
    withToken(caller, name, input),
    (answer) => {
      stage.count(name);
      stage.owed.answered(call, answer);
      acknowledged?.(answer);
    },
    (error) => {
      stage.owed.refused(call);
      if (error.code === 'forbidden' || error.code === 'unauthenticated') throw scopeFault(caller, name, error);
    },
  );
}

/** The same, for when nothing can go wrong: it waits for the answer. */
export async function tell<N extends OperationName>(stage: Stage, caller: string, name: N, input: Input<N>) {
  const { world, owed } = stage;
  const call = note(stage, caller, name, input);
  const answer = await world.settle(withToken(caller, name, input)(world.muster)).catch((error) => {
    throw error.code === 'forbidden' ? scopeFault(caller, name, error) : error;
  });
  owed.answered(call, answer);
  return answer;
}

function scopeFault(caller: string, name: string, { message }: Error) {
  return new Error(`Scope: ${name} by ${caller}, within its own pools, was refused: ${message}`);
}

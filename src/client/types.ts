import type { Input, OperationName, Output } from '../service/operations/index.js';

export interface CallOptions {
  signal?: AbortSignal;
  /** For each attempt. */
  timeoutMs?: number;
  /** How often a call is repeated after a passing fault. */
  retries?: number;
}

type Task = Input<'putDemand'>['tasks'][number];

/** As a caller writes it: the service fills in a task's `count`. */
type Sent<N extends OperationName> = N extends 'putDemand'
  ? Omit<Input<N>, 'tasks'> & { tasks: (Omit<Task, 'count'> & { count?: number })[] }
  : Input<N>;

/** The input may be left out where it has no required field. */
type Arguments<N extends OperationName> =
  Record<never, never> extends Input<N>
    ? [input?: Input<N>, options?: CallOptions]
    : [input: Sent<N>, options?: CallOptions];

export type Methods = { [N in OperationName]: (...args: Arguments<N>) => Promise<Output<N>> };

export type Call = <N extends OperationName>(name: N, input: Input<N>, options?: CallOptions) => Promise<Output<N>>;

export type ListName = { [N in OperationName]: 'nextPageToken' extends keyof Output<N> ? N : never }[OperationName];

/** What the one list in an operation's pages holds. */
export type Item<N extends ListName> = Extract<Output<N>[keyof Output<N>], unknown[]>[number];

export type Paginate = <N extends ListName>(name: N, ...args: Arguments<N>) => AsyncGenerator<Item<N>, void>;

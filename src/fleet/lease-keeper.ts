import { allLeases, leaseByName, putLease, revokeLease } from '../ledger/leases.js';
import type { Tx } from '../ledger/ledger.js';
import type { Row } from '../ledger/schema.js';
import { MusterError } from '../model/errors.js';
import { randomId } from '../runtime/random.js';
import type { Core } from './core.js';

/** The most that the wall clock may drift from the steady one between two looks. */
const JUMP_MS = 1000;

/** This replica's side of the leases. Safety rests on the epoch that each write checks, never on an expiry. */
export class LeaseKeeper {
  readonly #holder: string;
  /** When each lease of another replica was last seen to change, by our own steady clock. */
  readonly #watched = new Map<string, { state: string; since: number }>();
  #renewedAt = Number.NEGATIVE_INFINITY;
  #steadySince = 0;
  #offset = 0;

  constructor(private readonly core: Core) {
    this.#holder = randomId(core.random, 12);
  }

  /** Renews what this replica holds and takes what is free. Returns the epoch of each that it now holds. */
  async renew(names: readonly string[], term: number): Promise<Map<string, number>> {
    const held = await this.core.ledger.write(async (tx) => {
      const leases = new Map((await allLeases(tx)).map((lease) => [lease.name, lease]));
      const epochs = new Map<string, number>();
      for (const name of names) {
        const lease = leases.get(name);
        const ours = lease?.holder === this.#holder;
        if (lease && !ours && !this.#isAbandoned(lease, term)) continue;
        const epoch = (lease?.epoch ?? 0) + (ours ? 0 : 1);
        await putLease(tx, { name, holder: this.#holder, epoch, expiresAt: tx.now + term });
        epochs.set(name, epoch);
      }
      return epochs;
    });
    this.#steadyFor(term);
    this.#renewedAt = this.core.clock.elapsed();
    return held;
  }

  /** Lets another replica take over at once. */
  release(): Promise<void> {
    return this.core.ledger.write(async (tx) => {
      for (const lease of await allLeases(tx)) {
        if (lease.holder === this.#holder) await revokeLease(tx, lease);
      }
      tx.wake('all');
    });
  }

  async check(tx: Tx, name: string, epoch: number): Promise<void> {
    const [lease] = await leaseByName(tx, { name });
    if (lease?.holder !== this.#holder || lease.epoch !== epoch) {
      throw new MusterError('unavailable', `This replica no longer holds the lease on ${name}`);
    }
  }

  /** See `Lease.due`. `heldSince` is by the steady clock. */
  due(deadline: number, span: number, heldSince: number, term: number): number {
    const { clock } = this.core;
    const watched = Math.min(this.#steadyFor(term), clock.elapsed() - heldSince);
    return watched >= span ? deadline : Math.max(deadline, clock.now() + Math.ceil(span - watched));
  }

  /** How long it has been since the clock jumped, or this replica was cut off from the ledger. */
  #steadyFor(term: number): number {
    const elapsed = this.core.clock.elapsed();
    const offset = this.core.clock.now() - elapsed;
    if (Math.abs(offset - this.#offset) > JUMP_MS || elapsed - this.#renewedAt > Math.max(term, 2 * JUMP_MS)) {
      this.#steadySince = elapsed;
    }
    this.#offset = offset;
    return elapsed - this.#steadySince;
  }

  #isAbandoned({ name, holder, epoch, expiresAt }: Row<'leases'>, term: number): boolean {
    const { clock, ledger } = this.core;
    if (ledger.exclusive || expiresAt <= clock.now()) return true;
    // A holder whose clock was ahead leaves an expiry far in the future.
    const state = `${holder} ${epoch} ${expiresAt}`;
    const watched = this.#watched.get(name);
    if (watched?.state === state) return clock.elapsed() - watched.since >= term;
    this.#watched.set(name, { state, since: clock.elapsed() });
    return false;
  }
}

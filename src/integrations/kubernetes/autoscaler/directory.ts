import type { Core } from '../../../fleet/core.js';
import { records } from '../../../ledger/records.js';
import type { Node } from '../../../ledger/schema.js';
import type { Db } from '../../../ledger/sql.js';
import type { Cancel } from '../../../runtime/clock.js';
import { indexByKey, keyOf, liveNodes, ownProviderId } from '../identity.js';

const DAY_MS = 86_400_000;

/** By node id, where the cluster's `spec.providerID` is not the cloud's text. */
const spellings = records<string>('kubernetes-provider-id');

const usualId = (node: Node): string => node.providerId ?? ownProviderId(node);

/** The autoscaler compares ids exactly, and removes an instance whose id no Node has. */
export async function readInstanceIds(db: Db): Promise<(node: Node) => string> {
  const learnt = new Map((await spellings.list(db)).map(({ key, value }) => [key, value]));
  return (node) => learnt.get(node.id) ?? usualId(node);
}

/** Finds live nodes by provider id. The autoscaler asks about every Node in every loop, so one read serves them all. */
export class Directory {
  #index: Promise<Map<string, Node>> | undefined;

  constructor(private readonly core: Core) {}

  follow(): Cancel {
    return this.core.ledger.onWake((topics) => topics.has('events') && this.forget());
  }

  forget(): void {
    this.#index = undefined;
  }

  async find(providerId: string): Promise<Node | undefined> {
    // Terminating nodes come last, and must not hide a newer node on the same host.
    this.#index ??= this.core.ledger.read(async (db) => indexByKey((await liveNodes(db)).reverse()));
    try {
      return (await this.#index).get(keyOf(providerId));
    } catch (error) {
      this.forget();
      throw error;
    }
  }

  /** Notes how a real Node spells the node's provider id. */
  async learn(node: Node, providerId: string): Promise<void> {
    const { ledger, clock } = this.core;
    const known = await ledger.read((db) => spellings.get(db, node.id));
    const lasts = (known?.expiresAt ?? Infinity) > clock.now() + 6 * DAY_MS;
    if (providerId === (known?.value ?? usualId(node)) && lasts) return;
    await ledger.write((tx) => spellings.put(tx, node.id, providerId, tx.now + 7 * DAY_MS));
  }
}

import { isDeepStrictEqual } from 'node:util';
import type { KubernetesObject } from '@kubernetes/client-node';
import { messageOf } from '../../../model/errors.js';
import { type Clock, sleep } from '../../../runtime/clock.js';
import { backoff } from '../../../runtime/loop.js';
import { hasStatus, type KubeClient, type WatchEvent } from './client.js';

const PAUSE_MS = 250;
const LONGEST_PAUSE_MS = 10_000;

/** A copy of one kind of object, kept up by listing and watching, which knows when it can't be believed. */
export class Mirror<Raw extends KubernetesObject, Kept extends { uid: string }> {
  items = new Map<string, Kept>();
  current = false;
  /** Set once a second try has failed too. */
  fault: string | undefined;
  /** Resolves once the client has been stopped. */
  readonly ended: Promise<void>;
  #version = '';
  #failures = 0;

  constructor(
    private readonly source: { path: string; query: Record<string, string>; keep(raw: Raw): Kept },
    private readonly client: KubeClient,
    private readonly clock: Clock,
    private readonly onChange: () => void,
  ) {
    this.ended = this.#run();
  }

  async #run(): Promise<void> {
    const { signal } = this.client;
    while (!signal.aborted) {
      await this.#follow().catch((error: unknown) => {
        this.current = false;
        // 410 only says that the watch has fallen behind.
        if (!hasStatus(error, 410) && ++this.#failures > 1) this.fault = messageOf(error);
        if (!signal.aborted) this.onChange();
      });
      await sleep(this.clock, backoff(this.#failures, PAUSE_MS, LONGEST_PAUSE_MS), signal).catch(() => undefined);
    }
  }

  async #follow(): Promise<void> {
    const { path, query, keep } = this.source;
    if (!this.current) {
      const { items, version } = await this.client.list(path, query, keep);
      this.items = new Map(items.map((item) => [item.uid, item]));
      this.#version = version;
    }
    const onOpen = (): void => {
      if (!this.current) this.onChange();
      this.current = true;
      this.fault = undefined;
      this.#failures = 0;
    };
    await this.client.watch<Raw>(path, { ...query, resourceVersion: this.#version }, onOpen, (event) =>
      this.#apply(event),
    );
  }

  #apply({ type, object }: WatchEvent<Raw>): void {
    this.#version = object.metadata?.resourceVersion ?? this.#version;
    if (type === 'BOOKMARK') return;
    const item = this.source.keep(object);
    if (type === 'DELETED') this.items.delete(item.uid);
    else if (isDeepStrictEqual(item, this.items.get(item.uid))) return;
    else this.items.set(item.uid, item);
    this.onChange();
  }
}

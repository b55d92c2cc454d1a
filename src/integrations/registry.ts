import type { ConfigExtension } from '../config/extension.js';

export const INTEGRATIONS: readonly ConfigExtension[] = [];

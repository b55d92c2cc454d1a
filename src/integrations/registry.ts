import type { IntegrationDefinition } from './definition.js';

export const INTEGRATIONS: readonly IntegrationDefinition[] = [];

import { writeFileSync } from 'node:fs';
import { configJsonSchema } from '../src/config/json-schema.js';
import { REGISTRY } from '../src/setup/source.js';

const target = new URL('../schema/muster.schema.json', import.meta.url);
writeFileSync(target, `${JSON.stringify(configJsonSchema(REGISTRY), undefined, 2)}\n`);

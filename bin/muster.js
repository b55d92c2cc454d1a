#!/usr/bin/env node
import { existsSync } from 'node:fs';

const entry = new URL('../dist/cli/main.js', import.meta.url);

if (existsSync(entry)) {
  await import(entry.href);
} else {
  console.error('muster: this checkout is not built yet. Run `npm ci && npm run build` in it first.');
  process.exitCode = 1;
}

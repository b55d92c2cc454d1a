import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, describe } from 'vitest';
import { recordedHandover } from '../support/upgrade/fixture.js';
import { upgradeSuite } from '../support/upgrade/suite.js';

const folder = mkdtempSync(join(tmpdir(), 'muster-upgrade-'));
afterAll(() => rmSync(folder, { recursive: true }));

describe('on a recorded ledger of format 1', () => upgradeSuite(() => recordedHandover(join(folder, 'ledger.db'))));

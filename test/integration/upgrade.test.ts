import { describe } from 'vitest';
import { recordedHandover } from '../support/upgrade/fixture.js';
import { upgradeSuite } from '../support/upgrade/suite.js';

describe('on a recorded ledger of format 1', () => upgradeSuite(recordedHandover));

import { aws } from './aws/definition.js';
import { azure } from './azure/definition.js';
import type { CloudDefinition } from './definition.js';
import { gcp } from './gcp/definition.js';
import { local } from './local/definition.js';
import { oci } from './oci/definition.js';
import { ovh } from './ovh/definition.js';
import { ovhMks } from './ovh-mks/definition.js';
import { ssh } from './ssh/definition.js';

export const CLOUDS: readonly CloudDefinition[] = [local, aws, azure, gcp, oci, ovh, ovhMks, ssh];

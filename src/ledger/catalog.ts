import { inserter, statement } from './sql.js';

/** Without their bodies, which are large and are read only when a digest is new. */
export const catalogsOf = statement((q, p: { provisioner: string }) =>
  q.selectFrom('catalog').select(['id', 'digest']).where('provisioner', '=', p.provisioner).orderBy('id'),
);
export const catalogBody = statement((q, p: { id: string }) =>
  q.selectFrom('catalog').select(['digest', 'body']).where('id', '=', p.id),
);
export const putCatalogRow = inserter('catalog', 'id');
export const dropCatalogRow = statement((q, p: { id: string }) => q.deleteFrom('catalog').where('id', '=', p.id));
export const dropCatalog = statement((q, p: { provisioner: string }) =>
  q.deleteFrom('catalog').where('provisioner', '=', p.provisioner),
);

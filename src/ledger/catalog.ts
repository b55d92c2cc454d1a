import { inserter, statement } from './sql.js';

export const catalogOf = statement((q, p: { provisioner: string }) =>
  q.selectFrom('catalog').selectAll().where('provisioner', '=', p.provisioner).orderBy('id'),
);
export const putCatalogRow = inserter('catalog', 'id');
export const dropCatalogRow = statement((q, p: { id: string }) => q.deleteFrom('catalog').where('id', '=', p.id));
export const dropCatalog = statement((q, p: { provisioner: string }) =>
  q.deleteFrom('catalog').where('provisioner', '=', p.provisioner),
);

import { defineConfig } from 'vite';

export default defineConfig({
  // Relative addresses keep working behind a proxy that adds a path.
  base: './',
  build: {
    outDir: '../../dist/ui',
    emptyOutDir: true,
    // The content security policy allows no data: address.
    assetsInlineLimit: 0,
    modulePreload: false,
  },
});

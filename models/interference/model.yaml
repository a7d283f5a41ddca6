format: 1
name: interference
sha256: df652fd72cbe5e74dcc2da4081f9e0f02ae59d6677c29c0916d683b93f141633
front_end: {kind: mel, low_hz: 100.0, high_hz: 7500.0, bands: 64, fft_size: 1024, floor: 1.0e-05, average: log}
pooling: {kind: top, top_s: 2.0}
classes:
- {name: rain, output: 0, kind: interference, slope: 1.0156, offset: -2.5796, threshold: 0.403}
- {name: engine, output: 1, kind: interference, slope: 1.0156, offset: -1.7595, threshold: 0.303}
- {name: speech, output: 2, kind: interference, slope: 1.0156, offset: -3.6431, threshold: 0.027}
self_test:
  outputs: [0, 1, 2]
  logits: [-2.676, -3.186, 5.691]
  tolerance: 0.5
provenance: {made: 2026-12-30 by tinamou 0.1.0 with tensorflow 2.22.1, network: 'lean-small, 900 steps, seed 0', data: '516 recordings in 130
    groups, 0.63 hours'}

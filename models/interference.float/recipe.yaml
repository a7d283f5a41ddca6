architecture: lean-small
width: 1
front_end: {low_hz: 100.0, high_hz: 7500.0, bands: 64, fft_size: 1024, average: log}
pooling: {kind: top, top_s: 2.0}
classes: [rain, engine, speech]
steps: 900
epochs: 20
batch: 16
scene_s: 4
schedule: cosine
learning_rate: 0.004
weight_decay: 0.05
segment_loss: 0.2
learn_other_labels: false
augmentation: {frequency_shift: 0.06, time_stretch: 0.15, mixed_in: 0.5, distance: 0.6, empty: 0.3, clutter: 0.0, decoys: 0.0, bandwidth: 0.1}
seed: 0
folds: 4
precision: 0.7
calls_per_hour: 60.0

# README.md beside this file has the command.
architecture: lean-small
front_end: {low_hz: 100, high_hz: 7500, bands: 64, fft_size: 1024}
pooling: {kind: top, top_s: 2}  # these sounds last
steps: 900
folds: 4  # one for each speaker
learn_other_labels: no
precision: 0.7
calls_per_hour: 60  # they come in long spells
# Generated clutter imitates these very classes, and would be taught as their absence.
augmentation: {clutter: 0, decoys: 0, mixed_in: 0.5, empty: 0.3, bandwidth: 0.1}

# Every setting of the pipeline. An unknown key is an error. `vad fit --set KEY=VALUE` takes the same keys.

# One entry for each fixed camera. A name has lower-case letters, digits and underscores.
#   path        a directory with normal/, test/ and optionally labels.csv; or UCSD, Avenue or ShanghaiTech
#   camera      which of ShanghaiTech's scenes, 1 to 13
#   fps, width, frame_step   as under `extract`, for this scene alone
scenes:
  synthetic:
    path: data/synthetic

# Synthetic scenes to render, each into data/<name>.
synthesize:
  synthetic:
    seed: 0

# The detectors to score with. In a project from `vad init`, change them with `vad init . --detector NAME...`.
detectors: [pace, vae, cdbn]

# auto, cpu or cuda. `auto` uses CUDA where that is faster. Changing it reruns nothing.
device: auto

seed: 0

# `paper` replaces a detector's defaults with its paper's literal values. A setting that a preset changes is null
# below, which means the default or the preset's value. Any other value overrides both.
preset:
  pace: default
  vae: default
  cdbn: default
  dino: default
  pace_dino: default
  differencing: default

# Several seeds in place of `seed`, such as [0, 1, 2]. The metrics are then means, with their ranges.
seeds: []

# Python files that define detectors. Add one with `vad init . --plugin FILE`.
plugins: []

# How the normal video is stored. Here and for each detector, `object_px` is the height in pixels to which typical
# moving objects are scaled down, and `motion` is how far they move in one timestep, in their own heights.
extract:
  fps: null                     # overrides every clip's frame rate; null assumes 10 where there is none
  width: null                   # a working width for every detector; null derives it
  frame_step: null              # source frames per timestep, for every detector; null derives it
  object_px: 40.0               # the highest resolution that a detector can use
  motion: 0.02                  # the shortest timestep that a detector can use
  max_pixels: 307200            # the most pixels in a stored frame
  color: false                  # also store color frames, for the detectors that use them
  held_out: 0.2                 # the fraction of each clip that is not trained on, and sets the threshold

# How scores become events. A model stores these settings.
events:
  alarms_per_hour: 1.0          # false alarms to allow; short normal video supports only a higher rate
  min_duration_s: 0.7           # anything shorter is no event
  min_evidence_s: 0.25          # the score's integrated excess over the threshold, relative to the threshold, that an event needs
  episode_s: 10.0               # normal video of this length counts as one sample, and few samples raise the threshold; 0 is off
  max_pause_s: 2.0              # an event continues if its score drops for no longer than this
  min_stationary_s: 15.0        # an object that arrives and stays this long is an event, unless objects normally wait there; 0 is off

# The parameters of the metrics, and of the bootstrap over clips that gives their intervals.
evaluate:
  mask_coverage: 0.4            # pixel AUC: the fraction of a mask that must be detected
  region_iou: 0.1               # RBDC and TBDC: the IoU at which a region is detected
  track_fraction: 0.1           # TBDC: the fraction of a track's regions that must be detected
  bootstrap_samples: 1000
  bootstrap_seed: 0

# The `pace` network. Each kind of pseudo-anomaly gets a fraction of every batch.
train_pace:
  object_px: 22
  motion: 0.04                  # object heights per timestep
  widths: [24, 32]              # channels of the first layer and of the others
  steps: 1300                   # training iterations
  batch: 28
  learning_rate: 0.008
  sped_up: 0.15                 # temporal speed-up
  gliders: 0.3                  # translated pastes of an object
  giants: 0.0                   # scaled pastes of an object
  shapes: 0.21                  # pastes of a rigid shape
  degraded: 0.5                 # added light, weather, noise or codec artifacts, per crop
  illumination_px: 17           # frames are divided by their mean over a box of this side; 0 is off
  pool_frames: 6000             # the size of the frame buffer; longer video is sampled
  pool_megapixels: 128.0        # limits the buffer further, to no fewer than 2000 frames

# The weight of each of `pace`'s cues in its score.
fit_places:
  speed: 0.6                    # speed relative to the location's RMS speed
  hurry: 0.7                    # the network's speed-up logit
  shape: 2.2                    # the network's appearance logit
  direction: 1.1                # the motion prior's direction term
  place: 0.7                    # the motion prior's location term
  tone: 0.0                     # a moving cell's intensity outside its normal bounds

# The VAE and its input.
train_vae:
  object_px: null               # default 12, paper 10000.0
  motion: null                  # default 0.04, paper 1e-06; object heights per timestep
  velocity: null                # default true, paper false; the input is the local velocity in the three frames, and not the frames
  average_frames: null          # default false, paper true; the outer two of the three frames are each a mean of two
  rotate_frames: true           # without velocity: use the frames' mean and two differences
  contrast_floor: null          # default 0.02, paper 0.0; differences are divided by local contrast plus this; 0 is off
  widths: null                  # default [8, 16, 16], paper [6, 8, 8]; channels of the 7x7, 3x3 and 1x1 blocks
  latent: null                  # default 2, paper 3
  linear_decoder: null          # default true, paper false; the decoder has no activation functions
  variational: true             # false trains a plain autoencoder
  noise: null                   # default 1.8, paper 0.7071067811865476; the decoder's standard deviation, over the input's
  steps: null                   # default 400, paper 800; training iterations
  batch: null                   # default 16, paper 8
  crop_px: null                 # default 32, paper 48
  mirror: null                  # default true, paper false; the network also trains on mirrored, transposed and reversed crops
  learning_rate: null           # default 0.001, paper 0.0001
  anneal: null                  # default true, paper false; use a one-cycle learning-rate schedule
  pool_frames: 3000             # the frame buffer's size

# The Gaussian at each location of the VAE's mean map.
fit_gaussians:
  shared: false                 # one Gaussian for all locations
  emphasis: null                # default 3.0, paper 0.0; weights samples by this power of their distance
  neighbourhood: null           # default 1.0, paper 0.0; pool covariances spatially, over this many object heights
  shrinkage: null               # default 0.1, paper 0.2; toward the foreground's covariance
  foreground: 0.05              # the fraction of locations, by variance, that are foreground
  isotropy: null                # default 0.2, paper 0.0; shrinks each covariance toward a sphere with the same trace
  ridge: 0.001                  # added to the diagonal, as a fraction of the foreground's variance
  normalise: null               # default false, paper true; score by likelihood and not by distance
  log_scores: null              # default true, paper false; average log distances in place of log-likelihoods
  field_px: null                # default 4, paper 28; average over this much of each 28 px receptive field

# The oriented energies and foreground patches of `cdbn`.
energy_features:
  object_px: null               # default 10, paper 12.0
  motion: null                  # default 0.04, paper 0.02; object heights per timestep
  tuned_speed: null             # default 1.5, paper 1.0; of the eight moving channels, in pixels per timestep
  sigma_px: 0.7                 # of the Gaussian
  sum_px: 1                     # the side of the local sum
  subtract_background: true     # remove each location's median energy to find foreground
  velocity: true                # the energy modality has the opponent energies along x and y
  perspective: null             # default true, paper false; with velocity: scale it by each location's normal covariance
  opponent: true                # without velocity: subtract the static energy from the principal energy
  power: 2.0                    # without velocity: the exponent of the normalized principal energy
  epsilon: 0.001                # in the normalization, relative to a moving edge's energy
  silhouette: true              # the visual modality shows where the image differs from the background
  foreground_ratio: null        # default 0.3, paper 1.5; foreground is above this multiple of the frame's mean
  windows_px: null              # default [8], paper [8, 12]; the sliding windows, which overlap by half
  patch_px: 8                   # windows are resized to this
  depth: null                   # default 1, paper 3; frames in a volume: 1, 3 or 5
  min_speed_quantile: null      # default 0.95, paper 0.0; the motion maps show faster pixels, each by its own speed; 0 gives each patch one speed
  speed_quantiles: null         # default [0.7, 0.95], paper [0.9, 0.98]; of the speeds shown; they split the three speed maps
  patches: 8000                 # the size of the training sample
  pool_frames: 3000             # the frame buffer's size

# One CDBN for each modality. A pair holds the first layer's value and the second's.
train_cdbn:
  visual:
    filters: [40, 60]
    kernels_px: [3, 2]
    pooling: 2
    sparsity: [0.03, 0.02]      # the target fraction of active hidden units
    sparsity_gain: 20.0         # the weight of the sparsity penalty
    learning_rate: null         # default 0.02, paper 0.05
    adam: null                  # default true, paper false; use Adam with a falling rate; false uses SGD with a fixed one
    rectified: null             # default true, paper false; a pooling unit passes on -log(1 - p), which does not saturate, and not p
    weight_decay: 0.01
    batch: null                 # default 32, paper 256
    steps: 200                  # training iterations for each layer
  energy:
    filters: [40, 60]
    kernels_px: [3, 2]
    pooling: 2
    sparsity: [0.03, 0.02]      # the target fraction of active hidden units
    sparsity_gain: 20.0         # the weight of the sparsity penalty
    learning_rate: null         # default 0.02, paper 0.05
    adam: null                  # default true, paper false; use Adam with a falling rate; false uses SGD with a fixed one
    rectified: null             # default true, paper false; a pooling unit passes on -log(1 - p), which does not saturate, and not p
    weight_decay: 0.01
    batch: null                 # default 32, paper 256
    steps: 200                  # training iterations for each layer
  motion:
    filters: [40, 60]
    kernels_px: [3, 2]
    pooling: 2
    sparsity: [0.03, 0.02]      # the target fraction of active hidden units
    sparsity_gain: 20.0         # the weight of the sparsity penalty
    learning_rate: null         # default 0.02, paper 0.05
    adam: null                  # default true, paper false; use Adam with a falling rate; false uses SGD with a fixed one
    rectified: null             # default true, paper false; a pooling unit passes on -log(1 - p), which does not saturate, and not p
    weight_decay: 0.01
    batch: null                 # default 32, paper 256
    steps: 200                  # training iterations for each layer

# The RBM that fuses the modalities.
train_fusion:
  weights:
    visual: 1.0                 # scales the modality's features; 0 leaves it out
    energy: 1
    motion: null                # default 0.5, paper 1.0
  hidden: 120
  learning_rate: null           # default 0.003, paper 0.05
  weight_decay: 0.001
  batch: null                   # default 128, paper 256
  chains: 128                   # persistent Gibbs chains
  steps: 500                    # training iterations

# The one-class SVM. Cross-validation chooses among the values of `nu` and `gamma`.
fit_svm:
  features: null                # default "logits", paper "probabilities"; logits or probabilities of the hidden units
  nu: [0.15, 0.25]
  gamma: [0.1, 0.3, 1.0]        # in units of one over the features' total variance
  folds: 3
  samples: 2500                 # patches in the final fit
  overlap: mean                 # mean or max of the patches that cover a location

# The pretrained DINOv2 of `dino`, and the foreground tokens that it describes.
dino_features:
  object_px: 40
  motion: 0.04                  # object heights per timestep
  weights: facebook/dinov2-small # a name on Hugging Face, or a directory
  layer: 12                     # the transformer stops after this layer
  object_tokens: 5.0            # the height of typical objects
  sample_motion: 0.15           # object heights between scored images, from 0.3 to 1 s apart
  max_tokens: 100000            # longer video is reduced to this by coreset selection

# The memory bank of `dino`.
dino_bank:
  tokens: 24000                 # at most, chosen by coreset selection
  images: 200                   # normal images that the model keeps, for the report's most similar crop

# The weights of the members of `pace_dino`. Each alarms at its own threshold divided by its weight.
fuse_pace_dino:
  pace: 1.0
  dino: 1.0

# The resolution and period at which the detector works.
fit_differencing:
  object_px: 20.0               # the height of typical moving objects
  motion: 0.04                  # object heights per timestep

# Applied to each detector's raw maps. Changing it runs no network again.
smoothing:
  pace:
    height: 1.1                 # of the box filter, in object heights
    width: 0.6
    steps_before: 4             # timesteps in the temporal mean
    steps_after: 2
    max_delay_s: 1.0            # steps_after is reduced until the scoring delay is at most this
    exponent: 1.0               # of the smoothed excess over the background; it changes events, and not the ranking
    local_tail: 0.0             # equalizes the locations' score ranges; below 1
  vae:
    height: null                # default 1.2, paper 0.0; of the box filter, in object heights
    width: null                 # default 0.8, paper 0.0
    steps_before: null          # default 3, paper 0; timesteps in the temporal mean
    steps_after: null           # default 2, paper 0
    max_delay_s: 1.0            # steps_after is reduced until the scoring delay is at most this
    exponent: null              # default 2.0, paper 1.0; of the smoothed excess over the background; it changes events, and not the ranking
    local_tail: null            # default 0.0, paper 0.0; equalizes the locations' score ranges; below 1
  cdbn:
    height: 1.1                 # of the box filter, in object heights
    width: 0.8
    steps_before: 3             # timesteps in the temporal mean
    steps_after: 1
    max_delay_s: 1.0            # steps_after is reduced until the scoring delay is at most this
    exponent: 1.5               # of the smoothed excess over the background; it changes events, and not the ranking
    local_tail: 0.0             # equalizes the locations' score ranges; below 1
  dino:
    height: 0.8                 # of the box filter, in object heights
    width: 0.6
    steps_before: 3             # timesteps in the temporal mean
    steps_after: 3
    max_delay_s: 1.0            # steps_after is reduced until the scoring delay is at most this
    exponent: 1.0               # of the smoothed excess over the background; it changes events, and not the ranking
    local_tail: 0.0             # equalizes the locations' score ranges; below 1
  pace_dino:
    height: 1.5                 # of the box filter, in object heights
    width: 0.6
    steps_before: 4             # timesteps in the temporal mean
    steps_after: 2
    max_delay_s: 1.0            # steps_after is reduced until the scoring delay is at most this
    exponent: 1.0               # of the smoothed excess over the background; it changes events, and not the ranking
    local_tail: 0.0             # equalizes the locations' score ranges; below 1
  differencing:
    height: 1.0                 # of the box filter, in object heights
    width: 0.6
    steps_before: 2             # timesteps in the temporal mean
    steps_after: 2
    max_delay_s: 1.0            # steps_after is reduced until the scoring delay is at most this
    exponent: 1.0               # of the smoothed excess over the background; it changes events, and not the ranking
    local_tail: 0.0             # equalizes the locations' score ranges; below 1

# How far each metric may worsen before `vad check` fails. Add any other metric by its key.
check:
  tolerance:
    pace:
      frame_auc: 0.015
      pixel_auc: 0.04
      monitored_fraction: 0.01
      event_recall: 0.1
      false_alarms: 1.0         # a count
    vae:
      frame_auc: 0.04
      pixel_auc: 0.08
      monitored_fraction: 0.01
      event_recall: 0.2
      false_alarms: 1.0         # a count
    cdbn:
      frame_auc: 0.04
      pixel_auc: 0.04
      monitored_fraction: 0.01
      event_recall: 0.2
      false_alarms: 1.0         # a count
    dino:
      frame_auc: 0.01
      pixel_auc: 0.03
      monitored_fraction: 0.01
      event_recall: 0.2
      false_alarms: 1.0         # a count
    pace_dino:
      frame_auc: 0.015
      pixel_auc: 0.04
      monitored_fraction: 0.01
      event_recall: 0.1
      false_alarms: 1.0         # a count
    differencing:
      frame_auc: 0.01
      pixel_auc: 0.03
      monitored_fraction: 0.01
      event_recall: 0.2
      false_alarms: 1.0         # a count

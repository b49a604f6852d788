# Every setting of the pipeline. An unknown key is an error. `vad fit --set KEY=VALUE` takes the same keys.

# One entry for each fixed camera. A name is lower-case letters, digits and underscores.
#   path        a folder with normal/, test/ and optionally labels.csv; or UCSD, Avenue or ShanghaiTech (no ~)
#   camera      which of ShanghaiTech's scenes, 1 to 13
#   fps, width, frame_step   as under `extract`, for this scene alone
scenes:
  synthetic:
    path: data/synthetic

# Synthetic scenes to draw, each into data/<name>.
synthesize:
  synthetic:
    seed: 0

# The detectors to score with. In a project from `vad init`, change this with `vad init . --detector NAME...`.
detectors: [pace, vae, cdbn]

seed: 0

# `paper` swaps a detector's defaults for its paper's literal values. Values that you changed below still apply.
preset:
  vae: default
  cdbn: default

# Sizes below are set through `object_px`, the height in pixels to which typical moving things are shrunk, and
# frame steps through `motion`, how far they move in one step, in their own heights.
extract:
  fps: null           # the rate of frame folders; null is 10, and no other rate is then converted to it
  width: null         # a working width for every detector; null derives it
  frame_step: null    # source frames to one step, for every detector; null derives it
  object_px: 40       # of the stored frames; no detector can look closer
  motion: 0.02        # of the stored frames; no detector can step finer
  max_pixels: 307200  # the most pixels in a stored frame
  color: false        # keep colour; only `vae` uses it
  held_out: 0.2       # the share of each clip that is not trained on, and sets the threshold

train_pace:
  object_px: 22
  motion: 0.04
  widths: [16, 32]    # channels of the first layer and of the rest
  steps: 2000
  batch: 28
  learning_rate: 0.008
  sped_up: 0.15       # the share of each batch that is played too fast,
  gliders: 0.3        # that has a walker pasted in and slid along,
  giants: 0.13        # that has an enlarged walker pasted in,
  shapes: 0.21        # and that has a rigid shape pasted in
  pool_frames: 6000   # the most frames held in memory; longer footage is sampled
  pool_megapixels: 128  # large frames are fewer still, down to 2000

# The weight of each cue in the score.
fit_places:
  speed: 0.6          # speed over the usual speed at that place
  hurry: 0.7          # looks sped up, or glides
  shape: 2.2          # does not look like what moves here
  direction: 0.6      # nothing goes this way here
  place: 0.4          # nothing goes here
  tone: 2.5           # moves, and is brighter or darker than anything seen here

train_vae:
  object_px: 12
  motion: 0.04
  average_frames: false         # the outer two of the three frames are each a mean of two, as in the paper
  rotate_frames: true           # feed appearance and two differences, in place of the three frames
  appearance_weight: 0.002      # these three apply to rotated frames
  first_difference_weight: 0.05
  contrast_floor: 0.02          # differences are divided by local contrast plus this; 0 turns that off
  widths: [8, 16, 16]           # channels of the 7x7, 3x3 and 1x1 blocks
  latent: 4
  variational: true             # false trains a plain autoencoder
  noise: 0.02                   # the reconstruction term is divided by 2 noise^2
  steps: 400
  batch: 16
  crop_px: 32
  learning_rate: 0.003
  anneal: true                  # warm the learning rate up, then lower it to zero
  pool_frames: 3000

fit_gaussians:
  shared: false        # one Gaussian for all locations
  emphasis: 2          # a sample counts by this power of its distance from rest; 0 gives plain covariances
  neighbourhood: 0.25  # pool each covariance with its neighbours', over this many object heights
  shrinkage: 0.02      # then move it this far toward the foreground's covariance
  foreground: 0.05     # the share of busiest locations that stand for the foreground
  ridge: 0.001         # added to the diagonal, as a share of the foreground's variance
  normalise: false     # add each Gaussian's log normaliser, so that scores are likelihoods and not distances
  log_scores: false    # average log distances in place of log-likelihoods
  field_px: 4          # average over this much of each receptive field; the whole is 28

energy_features:
  object_px: 10
  motion: 0.04
  tuned_speed: 1.5              # pixels a step, of the eight moving channels
  sigma_px: 0.7                 # of the Gaussian
  sum_px: 1                     # the side of the local sum
  subtract_background: true     # find foreground after removing each location's median energy
  opponent: true                # subtract the static energy from the principal energy
  epsilon: 0.01                 # added when normalising, as a share of a moving edge's energy
  power: 2                      # the normalised principal energy is raised to this
  foreground_ratio: 0.3         # foreground is above this multiple of the frame's mean
  windows_px: [8, 12]           # the sliding windows, which overlap by half
  patch_px: 8                   # they are warped to this
  depth: 1                      # frames in a volume: 1, 3 or 5
  speed_quantiles: [0.5, 0.95]  # of training patches; they split the three speed maps
  patches: 8000                 # the size of the training sample
  pool_frames: 3000

# One network for each modality. Pairs are the first layer's value and the second's.
train_cdbn:
  visual:
    filters: [40, 60]
    kernels_px: [3, 2]
    pooling: 2
    sparsity: [0.005, 0.003]  # the target share of hidden units that are on
    sparsity_gain: 20       # how hard the biases are pulled toward it
    learning_rate: 0.05
    boost: [1, 10]          # multiplies the filters' gradients, which sparse inputs make tiny
    weight_decay: 0.01
    batch: 32
    steps: 200              # for each layer
  energy:
    filters: [40, 60]
    kernels_px: [3, 2]
    pooling: 2
    sparsity: [0.005, 0.003]
    sparsity_gain: 20
    learning_rate: 0.05
    boost: [1, 10]
    weight_decay: 0.01
    batch: 32
    steps: 200
  motion:
    filters: [40, 60]
    kernels_px: [3, 2]
    pooling: 2
    sparsity: [0.005, 0.003]
    sparsity_gain: 20
    learning_rate: 0.05
    boost: [1, 10]
    weight_decay: 0.01
    batch: 32
    steps: 200

train_fusion:
  weights: {visual: 0.1, energy: 1, motion: 0.1}  # each modality's features are scaled by this; 0 leaves it out
  hidden: 120
  learning_rate: 0.05
  weight_decay: 0.001
  batch: 128
  chains: 128  # persistent Gibbs chains
  steps: 1500

fit_svm:
  features: logits         # of the fusion's hidden units; or probabilities
  nu: [0.15, 0.25]         # cross-validation chooses among these
  gamma: [0.1, 0.3, 1.0]   # and these, in units of one over the features' total variance
  folds: 3
  samples: 2500            # patches in the final fit
  overlap: mean            # of the patches that cover a place; or max

# Applied to each detector's maps by the calibrate and score stages.
#   height, width   a box filter, in object heights
#   steps_before, steps_after   a mean over time; steps_after is cut to keep the delay within one second
#   local_tail      how far to even out the locations' normal score ranges, from 0 to below 1
smoothing:
  pace: {height: 1.1, width: 0.6, steps_before: 3, steps_after: 2, local_tail: 0}
  vae: {height: 1, width: 0.6, steps_before: 2, steps_after: 2, local_tail: 0}
  cdbn: {height: 0.8, width: 0.5, steps_before: 2, steps_after: 1, local_tail: 0.9}

events:
  alarms_per_hour: 1   # false alarms to allow; short normal footage supports only a higher rate, which is reported
  min_duration_s: 0.7  # anything shorter is no event
  max_pause_s: 0.7     # an event survives a dip this long

# How far an AUC may fall before `vad check` fails. The defaults cover the spread over seeds.
check:
  tolerance:
    pace: {frame_auc: 0.015, pixel_auc: 0.04}
    vae: {frame_auc: 0.04, pixel_auc: 0.08}
    cdbn: {frame_auc: 0.04, pixel_auc: 0.04}

# Settings are in params.yaml. A stage reads its artifacts/ deps and writes its outputs in the order listed here,
# and sees only the params listed here. Code deps follow each stage's imports; a test keeps them complete.
stages:
  synthesize:
    matrix:
      name: ${synthesize}
    cmd: python -m stages.synthesize ${item.name}
    params: ["synthesize.${item.name}"]
    deps:
      - stages/__init__.py
      - stages/common.py
      - stages/synthesize.py
      - vad/core
      - vad/datasets/synthetic.py
      - vad/settings
      - vad/video/clips.py
      - vad/video/decode.py
      - vad/video/encode.py
      - vad/video/pictures.py
    outs:
      - data/${item.name}

  inventory:
    foreach: ${scenes}
    do:
      cmd: python -m stages.inventory ${key}
      params: ["scenes.${key}", extract.fps]
      deps:
        - "${item.path}"
        - stages/__init__.py
        - stages/common.py
        - stages/inventory.py
        - vad/core
        - vad/datasets
        - vad/settings
        - vad/video/clips.py
        - vad/video/decode.py
        - vad/video/pictures.py
        - vad/video/probe.py
      outs:
        - artifacts/inventory/${key}

  extract:
    matrix:
      scene: ${scenes}
    cmd: python -m stages.extract ${item.scene}
    params: [extract]
    deps:
      - artifacts/inventory/${item.scene}/normal.json
      - stages/__init__.py
      - stages/common.py
      - stages/extract.py
      - stages/footage.py
      - vad/core
      - vad/datasets
      - vad/settings
      - vad/video
    outs:
      - artifacts/frames/${item.scene}

  train_pace:
    meta: {detector: pace}
    matrix:
      scene: ${scenes}
    cmd: python -m stages.train_pace ${item.scene}
    params: [seed, train_pace]
    deps:
      - artifacts/frames/${item.scene}
      - stages/__init__.py
      - stages/common.py
      - stages/train_pace.py
      - vad/core
      - vad/detectors/__init__.py
      - vad/detectors/base.py
      - vad/detectors/pace_training.py
      - vad/features/lessons.py
      - vad/features/pool.py
      - vad/features/teacher.py
      - vad/features/window.py
      - vad/models/device.py
      - vad/models/pace.py
      - vad/models/pace_runtime.py
      - vad/models/optimizers.py
      - vad/models/training.py
      - vad/settings
      - vad/video
    outs:
      - artifacts/pace/${item.scene}.safetensors
    plots:
      - metrics/${item.scene}/plots/pace_loss.csv: &loss {cache: false, x: step, y: loss}

  fit_places:
    meta: {detector: pace}
    matrix:
      scene: ${scenes}
    cmd: python -m stages.fit_places ${item.scene}
    params: [seed, train_pace, fit_places]
    deps:
      - artifacts/frames/${item.scene}
      - artifacts/pace/${item.scene}.safetensors
      - stages/__init__.py
      - stages/common.py
      - stages/fit_places.py
      - vad/core
      - vad/detectors/__init__.py
      - vad/detectors/base.py
      - vad/detectors/pace.py
      - vad/detectors/pace_training.py
      - vad/features/lessons.py
      - vad/features/pool.py
      - vad/features/teacher.py
      - vad/features/window.py
      - vad/models/device.py
      - vad/models/pace.py
      - vad/models/pace_runtime.py
      - vad/models/places.py
      - vad/models/tones.py
      - vad/models/optimizers.py
      - vad/models/training.py
      - vad/settings
      - vad/video
    outs:
      - artifacts/fitted/${item.scene}/pace.safetensors

  train_vae:
    meta: {detector: vae}
    matrix:
      scene: ${scenes}
    cmd: python -m stages.train_vae ${item.scene}
    params: [seed, preset.vae, train_vae]
    deps:
      - artifacts/frames/${item.scene}
      - stages/__init__.py
      - stages/common.py
      - stages/train_vae.py
      - vad/core
      - vad/detectors/__init__.py
      - vad/detectors/base.py
      - vad/detectors/vae.py
      - vad/features/pool.py
      - vad/features/series.py
      - vad/features/window.py
      - vad/models/device.py
      - vad/models/gaussians.py
      - vad/models/optimizers.py
      - vad/models/training.py
      - vad/models/vae.py
      - vad/settings
      - vad/video
    outs:
      - artifacts/vae/${item.scene}.safetensors
    plots:
      - metrics/${item.scene}/plots/vae_loss.csv: *loss

  fit_gaussians:
    meta: {detector: vae}
    matrix:
      scene: ${scenes}
    cmd: python -m stages.fit_gaussians ${item.scene}
    params: [seed, preset.vae, train_vae, fit_gaussians]
    deps:
      - artifacts/frames/${item.scene}
      - artifacts/vae/${item.scene}.safetensors
      - stages/__init__.py
      - stages/common.py
      - stages/fit_gaussians.py
      - vad/core
      - vad/detectors/__init__.py
      - vad/detectors/base.py
      - vad/detectors/vae.py
      - vad/features/pool.py
      - vad/features/series.py
      - vad/features/window.py
      - vad/models/device.py
      - vad/models/gaussians.py
      - vad/models/optimizers.py
      - vad/models/training.py
      - vad/models/vae.py
      - vad/settings
      - vad/video
    outs:
      - artifacts/fitted/${item.scene}/vae.safetensors

  energy_features:
    meta: {detector: cdbn}
    matrix:
      scene: ${scenes}
    cmd: python -m stages.energy_features ${item.scene}
    params: [seed, preset.cdbn, energy_features]
    deps:
      - artifacts/frames/${item.scene}
      - stages/__init__.py
      - stages/common.py
      - stages/energy_features.py
      - vad/core
      - vad/detectors/__init__.py
      - vad/detectors/base.py
      - vad/detectors/cdbn.py
      - vad/features/energy.py
      - vad/features/patches.py
      - vad/features/pool.py
      - vad/features/window.py
      - vad/models/crbm.py
      - vad/models/device.py
      - vad/models/fusion.py
      - vad/models/svm.py
      - vad/models/optimizers.py
      - vad/models/training.py
      - vad/settings
      - vad/video
    outs:
      - artifacts/cdbn/${item.scene}/patches.safetensors

  train_cdbn:
    meta: {detector: cdbn}
    matrix:
      scene: ${scenes}
      modality: [visual, energy, motion]
    cmd: python -m stages.train_cdbn ${item.scene} ${item.modality}
    params: [seed, preset.cdbn, "train_cdbn.${item.modality}"]
    deps:
      - artifacts/cdbn/${item.scene}/patches.safetensors
      - stages/__init__.py
      - stages/common.py
      - stages/train_cdbn.py
      - vad/core
      - vad/detectors/__init__.py
      - vad/detectors/base.py
      - vad/detectors/cdbn.py
      - vad/features/energy.py
      - vad/features/patches.py
      - vad/features/pool.py
      - vad/features/window.py
      - vad/models/crbm.py
      - vad/models/device.py
      - vad/models/fusion.py
      - vad/models/svm.py
      - vad/models/optimizers.py
      - vad/models/training.py
      - vad/settings
      - vad/video
    outs:
      - artifacts/cdbn/${item.scene}/${item.modality}.safetensors
    plots:
      - metrics/${item.scene}/plots/cdbn_${item.modality}_loss.csv: *loss

  train_fusion:
    meta: {detector: cdbn}
    matrix:
      scene: ${scenes}
    cmd: python -m stages.train_fusion ${item.scene}
    params: [seed, preset.cdbn, train_cdbn, train_fusion]
    deps:
      - artifacts/cdbn/${item.scene}/patches.safetensors
      - artifacts/cdbn/${item.scene}/visual.safetensors
      - artifacts/cdbn/${item.scene}/energy.safetensors
      - artifacts/cdbn/${item.scene}/motion.safetensors
      - stages/__init__.py
      - stages/common.py
      - stages/train_fusion.py
      - vad/core
      - vad/detectors/__init__.py
      - vad/detectors/base.py
      - vad/detectors/cdbn.py
      - vad/features/energy.py
      - vad/features/patches.py
      - vad/features/pool.py
      - vad/features/window.py
      - vad/models/crbm.py
      - vad/models/device.py
      - vad/models/fusion.py
      - vad/models/svm.py
      - vad/models/optimizers.py
      - vad/models/training.py
      - vad/settings
      - vad/video
    outs:
      - artifacts/cdbn/${item.scene}/fusion.safetensors
    plots:
      - metrics/${item.scene}/plots/cdbn_fusion_loss.csv: *loss

  fit_svm:
    meta: {detector: cdbn}
    matrix:
      scene: ${scenes}
    cmd: python -m stages.fit_svm ${item.scene}
    params: [seed, preset.cdbn, energy_features, train_cdbn, train_fusion, fit_svm]
    deps:
      - artifacts/cdbn/${item.scene}/patches.safetensors
      - artifacts/cdbn/${item.scene}/visual.safetensors
      - artifacts/cdbn/${item.scene}/energy.safetensors
      - artifacts/cdbn/${item.scene}/motion.safetensors
      - artifacts/cdbn/${item.scene}/fusion.safetensors
      - stages/__init__.py
      - stages/common.py
      - stages/fit_svm.py
      - vad/core
      - vad/detectors/__init__.py
      - vad/detectors/base.py
      - vad/detectors/cdbn.py
      - vad/features/energy.py
      - vad/features/patches.py
      - vad/features/pool.py
      - vad/features/window.py
      - vad/models/crbm.py
      - vad/models/device.py
      - vad/models/fusion.py
      - vad/models/svm.py
      - vad/models/optimizers.py
      - vad/models/training.py
      - vad/settings
      - vad/video
    outs:
      - artifacts/fitted/${item.scene}/cdbn.safetensors

  pictures:
    meta: {detector: cdbn}
    matrix:
      scene: ${scenes}
    cmd: python -m stages.pictures ${item.scene}
    params: [preset.cdbn, energy_features]
    deps:
      - artifacts/frames/${item.scene}
      - artifacts/cdbn/${item.scene}/patches.safetensors
      - artifacts/cdbn/${item.scene}/visual.safetensors
      - artifacts/cdbn/${item.scene}/energy.safetensors
      - artifacts/cdbn/${item.scene}/motion.safetensors
      - stages/__init__.py
      - stages/common.py
      - stages/pictures.py
      - vad/core
      - vad/detectors/__init__.py
      - vad/detectors/base.py
      - vad/detectors/cdbn.py
      - vad/features/energy.py
      - vad/features/patches.py
      - vad/features/pool.py
      - vad/features/window.py
      - vad/models/crbm.py
      - vad/models/device.py
      - vad/models/fusion.py
      - vad/models/svm.py
      - vad/models/optimizers.py
      - vad/models/training.py
      - vad/report/pictures.py
      - vad/settings
      - vad/video
    plots:
      - artifacts/pictures/${item.scene}

  calibrate:
    matrix:
      scene: ${scenes}
      detector: ${detectors}
    cmd: python -m stages.calibrate ${item.scene} ${item.detector}
    params: [preset, "smoothing.${item.detector}"]
    deps:
      - artifacts/frames/${item.scene}
      - artifacts/fitted/${item.scene}/${item.detector}.safetensors
      - artifacts/inventory/${item.scene}/ignore.json
      - stages/__init__.py
      - stages/calibrate.py
      - stages/common.py
      - stages/footage.py
      - vad/core
      - vad/datasets
      - vad/detectors
      - vad/events/threshold.py
      - vad/features
      - vad/models
      - vad/scoring/calibrate.py
      - vad/scoring/model.py
      - vad/settings
      - vad/video
    outs:
      - artifacts/models/${item.scene}/${item.detector}.vad

  score:
    matrix:
      scene: ${scenes}
      detector: ${detectors}
    cmd: python -m stages.score ${item.scene} ${item.detector}
    deps:
      - artifacts/models/${item.scene}/${item.detector}.vad
      - artifacts/inventory/${item.scene}/test.json
      - stages/__init__.py
      - stages/common.py
      - stages/footage.py
      - stages/score.py
      - vad/core
      - vad/datasets
      - vad/detectors
      - vad/events
      - vad/features
      - vad/models
      - vad/scoring
      - vad/settings
      - vad/video
    outs:
      - artifacts/scores/${item.scene}/${item.detector}

  events:
    matrix:
      scene: ${scenes}
      detector: ${detectors}
    cmd: python -m stages.events ${item.scene} ${item.detector}
    params: [events]
    deps:
      - artifacts/models/${item.scene}/${item.detector}.vad
      - artifacts/scores/${item.scene}/${item.detector}
      - stages/__init__.py
      - stages/common.py
      - stages/events.py
      - vad/core
      - vad/detectors/__init__.py
      - vad/detectors/base.py
      - vad/detectors/stream.py
      - vad/events
      - vad/scoring/model.py
      - vad/scoring/parts.py
      - vad/scoring/results.py
      - vad/settings
      - vad/video
    outs:
      - artifacts/events/${item.scene}/${item.detector}

  evaluate:
    matrix:
      scene: ${scenes}
      detector: ${detectors}
    cmd: python -m stages.evaluate ${item.scene} ${item.detector}
    deps:
      - artifacts/models/${item.scene}/${item.detector}.vad
      - artifacts/scores/${item.scene}/${item.detector}
      - artifacts/events/${item.scene}/${item.detector}
      - artifacts/inventory/${item.scene}/labels.json
      - stages/__init__.py
      - stages/common.py
      - stages/evaluate.py
      - stages/footage.py
      - vad/core
      - vad/datasets
      - vad/detectors/__init__.py
      - vad/detectors/base.py
      - vad/detectors/stream.py
      - vad/evaluation
      - vad/events
      - vad/scoring/model.py
      - vad/scoring/parts.py
      - vad/scoring/results.py
      - vad/settings
      - vad/video
    outs:
      - artifacts/results/${item.scene}/${item.detector}.safetensors
    metrics:
      - metrics/${item.scene}/${item.detector}.json: &in_git {cache: false}
    plots:
      - metrics/${item.scene}/plots/${item.detector}_frame_roc.csv: &roc {cache: false, x: false_positive_rate, y: true_positive_rate}
      - metrics/${item.scene}/plots/${item.detector}_pixel_roc.csv: *roc

  report:
    matrix:
      scene: ${scenes}
    cmd: python -m stages.report ${item.scene}
    params: [detectors]
    deps:
      - artifacts/scores/${item.scene}
      - artifacts/events/${item.scene}
      - artifacts/results/${item.scene}
      - artifacts/inventory/${item.scene}/test.json
      - stages/__init__.py
      - stages/common.py
      - stages/report.py
      - vad/core
      - vad/datasets/truth.py
      - vad/detectors/__init__.py
      - vad/detectors/base.py
      - vad/detectors/stream.py
      - vad/evaluation
      - vad/events
      - vad/report/overlay.py
      - vad/report/page.py
      - vad/report/templates
      - vad/scoring/model.py
      - vad/scoring/parts.py
      - vad/scoring/results.py
      - vad/settings
      - vad/video
    outs:
      - artifacts/reports/${item.scene}

  aggregate:
    cmd: python -m stages.aggregate
    params: [scenes, detectors]
    deps:
      - artifacts/results
      - stages/__init__.py
      - stages/aggregate.py
      - stages/common.py
      - vad/core
      - vad/datasets/truth.py
      - vad/detectors/__init__.py
      - vad/detectors/base.py
      - vad/detectors/stream.py
      - vad/evaluation
      - vad/events
      - vad/scoring/model.py
      - vad/scoring/parts.py
      - vad/scoring/results.py
      - vad/settings
      - vad/video
    metrics:
      - metrics/summary.json: *in_git

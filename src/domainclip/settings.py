"""The config keys that every trainer has. Where Dassl has the key, the name and the meaning are Dassl's."""

from domainclip.setting import Role, Scope, Setting

RUN = {
    "TRAINER.NAME": Setting("", "The method, such as DCPL."),
    "SEED": Setting(0, "Decides the shots, the initial parameters and the batches.", at_least=0),
    "OUTPUT_DIR": Setting("output", "The run's folder.", Role.EXECUTION, scope=Scope.RUN),
    "RESUME": Setting("", "Another run folder to continue from.", Role.EXECUTION, scope=Scope.RUN),
    "OVERWRITE": Setting(False, "Replace a different or stale run in the folder.", Role.EXECUTION, scope=Scope.RUN),
    "USE_CUDA": Setting(True, "Use the GPU if there is one.", Role.EXECUTION, scope=Scope.RUN),
    "VERBOSE": Setting(True, "Accepted for Dassl's config files. It has no effect.", Role.EXECUTION),
}

MODEL_AND_INPUT = {
    "MODEL.BACKBONE.NAME": Setting("ViT-B/16", "The CLIP model.", Role.PRETRAINED, label="backbone"),
    "MODEL.BACKBONE.WEIGHTS": Setting("", "A weights file for that architecture.", Role.LOCATION),
    "MODEL.BACKBONE.ACTIVATION": Setting(
        "auto", "The activation that those weights were trained with.", choices=("auto", "GELU", "QuickGELU")
    ),
    "INPUT.SIZE": Setting((), "If given, it must be the backbone's input size.", Role.EXECUTION),
    "INPUT.PIXEL_MEAN": Setting((), "The mean that a weights file was trained with. By default, the backbone's."),
    "INPUT.PIXEL_STD": Setting((), "The same for the standard deviation."),
    "INPUT.RESIZE_MODE": Setting(
        "auto",
        "How an image is made square outside training: cropped, squashed or padded. `auto` is the backbone's way.",
        choices=("auto", "shortest", "squash", "longest"),
    ),
    "INPUT.INTERPOLATION": Setting("bicubic", "How images are resized.", choices=("bicubic", "bilinear", "nearest")),
    "INPUT.TRANSFORMS": Setting((), "Any of `random_resized_crop`, `random_flip` and `random_quarter_turn`."),
    "INPUT.RRCROP_SCALE": Setting((0.08, 1.0), "The minimum and maximum share of the area in a random crop."),
    "INPUT.BANDS": Setting((), "The bands shown as red, green and blue, or one as grey, counted from 1."),
    "INPUT.OTHER_BANDS": Setting((), "The further bands whose statistics Blend uses. By default, all but masks."),
    "INPUT.VALUE_RANGE": Setting((), "The values shown as black and white in images of more than 8 bits."),
}

DATA = {
    "DATASET.NAME": Setting("", "A registered data set, or `Custom` for your own folder or table."),
    "DATASET.ROOT": Setting("data", "The folder that holds the data sets.", Role.LOCATION),
    "DATASET.NUM_SHOTS": Setting(-1, "Training images per class, drawn by `SEED`; -1 takes all.", at_least=-1),
    "DATASET.SUBSAMPLE_CLASSES": Setting(
        "all",
        "`base` is the first half of the classes, rounded up, and `new` is the rest.",
        choices=("all", "base", "new"),
        scope=Scope.RUN,
    ),
    "DATASET.SPLIT_BY": Setting(
        "group",
        "`group` keeps patients, scenes and copies of an image out of the test once they are trained on. "
        "`file` allows them, as the papers do.",
        choices=("group", "file"),
    ),
    "DATASET.MOST_VAL_SHOTS": Setting(
        4, "A class keeps as many validation images as shots, up to this; -1 sets no limit.", at_least=-1
    ),
    "DATASET.FULL_VAL": Setting(False, "Keep the whole validation set instead."),
}

# A data set of a Dassl checkout lists and splits its images by itself, so none of these applies to it.
LISTING_AND_SPLIT = {
    "DATASET.PATH": Setting("", "A folder or a table, in place of `<ROOT>/<name>`.", Role.LOCATION, scope=Scope.DATA),
    "DATASET.IMAGES": Setting("", "The folder that holds a table's images.", Role.LOCATION, scope=Scope.DATA),
    "DATASET.PATH_COLUMN": Setting("", "The heading of a table's column of images.", scope=Scope.DATA),
    "DATASET.LABEL_COLUMN": Setting("", "The heading of a table's column of labels.", scope=Scope.DATA),
    "DATASET.GROUP_COLUMN": Setting("", "The heading of a table's column of patients or scenes.", scope=Scope.DATA),
    "DATASET.CLASS_NAMES": Setting((), "Entries `label=name` that rename classes in the prompts.", scope=Scope.DATA),
    "DATASET.SPLIT": Setting((0.5, 0.2, 0.3), "The training, validation and test shares of each class."),
    "DATASET.SPLIT_SEED": Setting(0, "Decides which images fall into each share. `SEED` does not."),
    "DATASET.SPLIT_FILE": Setting("", "A split file in CoOp's JSON format.", Role.LOCATION, scope=Scope.DATA),
    "DATASET.LEAST_TRAIN_IMAGES": Setting(
        0, "A class gives images to validation and test only once it has this many to train on.", at_least=0
    ),
    "DATASET.MOST_TEST_IMAGES": Setting(0, "Test on at most this many images per class; 0 takes all.", at_least=0),
    "DATASET.MOST_UNLABELLED": Setting(2000, "`fit` learns from at most this many unlabelled images.", at_least=1),
    "DATASET.TEST_ON_ALL": Setting(False, 'Test on every image, as in DCPL\'s "v2" data sets.', scope=Scope.RUN),
    "EPISODES.WAYS": Setting(0, "Classes per episode. 0 scores all classes at once, without episodes.", at_least=0),
}

EPISODES = {
    "EPISODES.QUERIES": Setting(15, "Query images per class in an evaluation episode.", at_least=1),
    "EPISODES.TEST": Setting(600, "The number of test episodes.", at_least=2),
    "EPISODES.VAL": Setting(100, "The number of validation episodes.", at_least=2),
    "EPISODES.TRAIN_QUERIES": Setting(3, "Query images per class in a training episode.", at_least=1),
    "EPISODES.PER_EPOCH": Setting(20, "Training episodes per epoch.", at_least=1),
}

OPTIMIZATION = {
    "OPTIM.NAME": Setting("adam", "The optimiser.", choices=("sgd", "adam", "adamw")),
    "OPTIM.LR": Setting(0.0003, "The learning rate.", at_least=0),
    "OPTIM.WEIGHT_DECAY": Setting(5e-4, "The weight decay."),
    "OPTIM.DECAY_VECTORS": Setting(True, "Whether biases and norm parameters are decayed too."),
    "OPTIM.MOMENTUM": Setting(0.9, "SGD's momentum."),
    "OPTIM.SGD_DAMPNING": Setting(0.0, "SGD's dampening, in Dassl's spelling."),
    "OPTIM.SGD_NESTEROV": Setting(False, "Whether SGD uses Nesterov momentum."),
    "OPTIM.ADAM_BETA1": Setting(0.9, "Adam's decay rate for the mean gradient."),
    "OPTIM.ADAM_BETA2": Setting(0.999, "Adam's decay rate for the mean squared gradient."),
    "OPTIM.ADAM_EPS": Setting(1e-8, "The term that Adam adds to its denominator."),
    "OPTIM.MAX_EPOCH": Setting(10, "The number of epochs.", at_least=0),
    "OPTIM.STEPS_PER_SHOT": Setting(0, "If above 0, steps per shot, in place of `MAX_EPOCH`.", at_least=0),
    "OPTIM.LR_SCHEDULER": Setting(
        "single_step",
        "The schedule. All but `cosine_per_step` change the rate once per epoch.",
        choices=("cosine", "cosine_per_step", "single_step", "multi_step"),
    ),
    "OPTIM.MIN_LR": Setting(0.0, "The rate at which a cosine schedule ends.", at_least=0),
    "OPTIM.RESTART_AT": Setting(
        0.0, "If above 0, the share of the steps after which the schedule starts again.", at_least=0, below=1
    ),
    "OPTIM.STEPSIZE": Setting((-1,), "The period of `single_step`, or the epochs of `multi_step`."),
    "OPTIM.GAMMA": Setting(0.1, "The factor by which those two schedules lower the rate."),
    "OPTIM.WARMUP_EPOCH": Setting(-1, "The number of warm-up epochs, if above 0."),
    "OPTIM.WARMUP_TYPE": Setting("linear", "The shape of the warm-up.", choices=("constant", "linear")),
    "OPTIM.WARMUP_CONS_LR": Setting(1e-5, "The rate of a constant warm-up."),
    "OPTIM.WARMUP_MIN_LR": Setting(1e-5, "The first rate of a linear warm-up."),
}

TRAINING_AND_TEST = {
    "DATALOADER.TRAIN_X.BATCH_SIZE": Setting(32, "Images per training step.", at_least=1),
    "DATALOADER.TRAIN_X.DROP_LAST": Setting(True, "Drop an epoch's last, partial batch if there is a full one."),
    "DATALOADER.TEST.BATCH_SIZE": Setting(32, "Images per batch in evaluation.", Role.EXECUTION, at_least=1),
    "DATALOADER.NUM_WORKERS": Setting(8, "Workers that read images for a GPU.", Role.EXECUTION, at_least=0),
    "TRAIN.PRINT_FREQ": Setting(10, "Steps between log lines.", Role.EXECUTION, at_least=1),
    "TRAIN.CHECKPOINT_FREQ": Setting(0, "If above 0, also keep the model of every n-th epoch.", Role.EXECUTION),
    "TRAIN.RESUME_SECONDS": Setting(30.0, "Seconds between saves of the state to resume from.", Role.EXECUTION),
    "TRAIN.CUDA_GRAPH": Setting(False, "Replay each step as a CUDA graph.", Role.EXECUTION),
    "TEST.SPLIT": Setting("test", "The set to evaluate on.", choices=("test", "val"), scope=Scope.RUN),
    "TEST.FINAL_MODEL": Setting(
        "last_step", "Keep the last model, or the best on the validation set.", choices=("last_step", "best_val")
    ),
    "TEST.NO_TEST": Setting(False, "Train without evaluating.", Role.EXECUTION),
    "TEST.PER_CLASS_RESULT": Setting(False, "Also log each class's accuracy.", Role.EXECUTION),
}

SECTIONS = {
    "The run": RUN,
    "Backbone and input": MODEL_AND_INPUT,
    "Data set and shots": DATA,
    "Listing and splitting": LISTING_AND_SPLIT,
    "Episodes": EPISODES,
    "Optimisation": OPTIMIZATION,
    "Training and testing": TRAINING_AND_TEST,
}
GENERAL = {key: setting for section in SECTIONS.values() for key, setting in section.items()}

"""DCPL (Cao et al., AAAI 2024): MaPLe, with both branches controlled by a frozen domain encoder."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from yacs.config import CfgNode

from domainclip.encoders import rsmae
from domainclip.encoders.encoder import DomainEncoder, load_encoder
from domainclip.encoders.names import OF_THE_PAPER, encoder_name, find_weights, substitution_note
from domainclip.engine import Batch, Role, Setting
from domainclip.registry import TRAINERS

from .cocoop import bottleneck
from .maple import MaPLe


@TRAINERS.register
class DCPL(MaPLe):
    defaults = {
        "ENCODER": Setting(
            "auto",
            "The domain encoder: `auto`, `paper`, `vit`, `vitae`, `medsam`, `dinov2`, `clip` or a timm model.",
            Role.PRETRAINED,
            label="encoder",
            names_encoder=True,
        ),
        "ENCODER_WEIGHTS": Setting("", "The encoder's weights file, if it is not in `$DATA/weights`.", Role.LOCATION),
        "ENCODER_SIZE": Setting(0, "The encoder's input size. 0 means 1024 for MedSAM and 224 for the others."),
        "ENCODER_FEATURE": Setting("decoder", "The part of RS-MAE whose output is R.", choices=rsmae.FEATURES),
        "CONTROL_NETS": Setting(
            "auto",
            "`auto` is `published` for the paper's encoders, and `gentle` for any other.",
            choices=("auto", "published", "gentle"),
        ),
        "VISUAL_CONTROL": Setting(True, "Add a bias to the image feature (Table 5)."),
        "LANGUAGE_CONTROL": Setting(True, "Add a bias to the text context (Table 5)."),
        "PERTURBATION": Setting(
            "noise",
            "How training perturbs the image feature (Table 6).",
            choices=("noise", "dropout", "mutation", "none"),
        ),
        "PERTURBATION_RATE": Setting(0.3, "The rate of `dropout` and `mutation`.", at_least=0, below=1),
    }
    recipe = "DCPL/vit_b16_c2_ep5_batch4_2ctx"

    @classmethod
    def settle(cls, cfg: CfgNode) -> None:
        options = cfg.TRAINER.DCPL
        options.ENCODER = encoder_name(options.ENCODER, cfg.DATASET.NAME, cfg.DATASET.ROOT, options.ENCODER_WEIGHTS)
        if options.CONTROL_NETS == "auto":
            options.CONTROL_NETS = "published" if options.ENCODER in OF_THE_PAPER else "gentle"

    @classmethod
    def require_files(cls, cfg: CfgNode) -> None:
        options = cfg.TRAINER.DCPL
        if options.VISUAL_CONTROL or options.LANGUAGE_CONTROL:
            find_weights(options.ENCODER, cfg.DATASET.ROOT, options.ENCODER_WEIGHTS)

    def build(self) -> None:
        super().build()
        options = self.options
        self.encoder = self.meta_net = self.visual_net = None
        if options.VISUAL_CONTROL or options.LANGUAGE_CONTROL:
            weights = find_weights(options.ENCODER, self.cfg.DATASET.ROOT, options.ENCODER_WEIGHTS)
            self.encoder = load_encoder(
                options.ENCODER, self.clip, weights, options.ENCODER_SIZE, options.ENCODER_FEATURE
            )
            self.facts["encoder"], self.frozen["encoder"] = self.encoder.name, self.encoder.fingerprint
            self.facts["control_nets"] = options.CONTROL_NETS
            if note := substitution_note(options.ENCODER, self.cfg.DATASET.NAME, self.cfg.DATASET.ROOT):
                self.notes.append(note)
            if options.LANGUAGE_CONTROL:
                self.meta_net = self.control_net(self.encoder.width, self.clip.text.width)  # f_LC
            if options.VISUAL_CONTROL:
                self.visual_net = self.control_net(self.encoder.width, self.clip.embed_dim)  # f_VC

    def control_net(self, inputs: int, outputs: int) -> nn.Module:
        net = bottleneck(inputs, outputs)
        if self.options.CONTROL_NETS == "gentle":
            # With the published initialisation, DINOv2's large features would give biases that swamp CLIP's.
            net.register_forward_pre_hook(lambda _, domain: F.normalize(domain[0], dim=-1))
            for parameter in net.get_submodule("linear2").parameters():
                nn.init.zeros_(parameter)
        return net

    def logits(self, images: Tensor) -> Tensor:
        domain = self.encoder(images) if self.encoder else None  # eq. 4
        if self.meta_net:
            text = self.text_features_with(self.ctx + self.meta_net(domain)[:, None])  # eq. 5
        else:
            text = self.text_features()
        features = self.image_features(images)
        controlled = features + self.visual_net(domain) if self.visual_net else features  # eq. 6
        return self.clip.logits(self.perturb(controlled, features) if self.training else controlled, text)  # eq. 8

    def before_replay(self, batch: Batch) -> None:
        if isinstance(self.encoder, DomainEncoder):
            self.encoder.hold(batch.images)

    def perturb(self, controlled: Tensor, features: Tensor) -> Tensor:
        rate = self.options.PERTURBATION_RATE
        match self.options.PERTURBATION:
            case "noise":
                return controlled + features.mean() * torch.randn_like(features)  # eq. 7
            case "dropout":
                return F.dropout(controlled, rate)
            case "mutation":
                scale = controlled.detach().std(dim=-1, keepdim=True)
                return torch.where(torch.rand_like(features) < rate, scale * torch.randn_like(features), controlled)
        return controlled

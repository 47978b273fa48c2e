"""DCPL (Cao et al., AAAI 2024): MaPLe, with both branches controlled by a frozen domain encoder."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from yacs.config import CfgNode

from domainclip.encoders.encoder import OF_THE_PAPER, DomainEncoder, find_weights
from domainclip.encoders.names import encoder_name
from domainclip.errors import require, require_choice
from domainclip.registry import TRAINERS

from .cocoop import bottleneck
from .maple import MaPLe


@TRAINERS.register
class DCPL(MaPLe):
    defaults = {
        "ENCODER": "auto",
        "ENCODER_WEIGHTS": "",
        "ENCODER_SIZE": 0,
        "ENCODER_FEATURE": "decoder",
        "CONTROL_NETS": "auto",
        "VISUAL_CONTROL": True,  # Table 5
        "LANGUAGE_CONTROL": True,
        "PERTURBATION": "noise",  # Table 6
        "PERTURBATION_RATE": 0.3,
    }
    recipe = "DCPL/vit_b16_c2_ep5_batch4_2ctx"

    @classmethod
    def settle(cls, cfg: CfgNode) -> None:
        options = cfg.TRAINER.DCPL
        require_choice("PERTURBATION", options.PERTURBATION, ("noise", "dropout", "mutation", "none"))
        require(0 <= options.PERTURBATION_RATE < 1, "PERTURBATION_RATE must be at least 0 and below 1.")
        options.ENCODER = encoder_name(options.ENCODER, cfg.DATASET.NAME)
        require_choice("CONTROL_NETS", options.CONTROL_NETS, ("auto", "published", "gentle"))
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
            self.encoder = DomainEncoder(
                options.ENCODER, self.clip, weights, options.ENCODER_SIZE, options.ENCODER_FEATURE
            )
            self.facts["encoder"], self.frozen["encoder"] = self.encoder.name, self.encoder.fingerprint
            self.facts["control_nets"] = options.CONTROL_NETS
            if options.LANGUAGE_CONTROL:
                self.meta_net = self.control_net(self.encoder.width, self.clip.text.width)  # f_LC
            if options.VISUAL_CONTROL:
                self.visual_net = self.control_net(self.encoder.width, self.clip.embed_dim)  # f_VC

    def control_net(self, inputs: int, outputs: int) -> nn.Module:
        net = bottleneck(inputs, outputs)
        if self.options.CONTROL_NETS == "gentle":
            # As published, DINOv2's large features give random biases as long as CLIP's own feature.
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

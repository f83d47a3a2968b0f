import io
import json

import numpy as np
import triton_python_backend_utils as pb_utils
from PIL import Image, ImageOps

FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP")


class TritonPythonModel:
    def initialize(self, args):
        config = json.loads(args["model_config"])
        parameters = {name: json.loads(value["string_value"]) for name, value in config["parameters"].items()}
        self.side = int(pb_utils.get_output_config_by_name(config, "pixels")["dims"][-1])
        self.crop_pct = parameters["crop_pct"]
        self.mean, self.std = np.float32(parameters["mean"]), np.float32(parameters["std"])

    def execute(self, requests):
        return [self.answer(request) for request in requests]

    def answer(self, request):
        files = pb_utils.get_input_tensor_by_name(request, "image").as_numpy()[:, 0]
        try:
            pixels = self.decode(files)
        except ValueError as error:
            return pb_utils.InferenceResponse(error=pb_utils.TritonError(str(error), pb_utils.TritonError.INVALID_ARG))
        return pb_utils.InferenceResponse([pb_utils.Tensor("pixels", pixels)])

    def decode(self, files):
        pixels = np.empty((len(files), 3, self.side, self.side), np.float32)
        for i, file in enumerate(files):
            try:
                image = ImageOps.exif_transpose(Image.open(io.BytesIO(file), formats=FORMATS)).convert("RGB")
            except Image.UnidentifiedImageError:
                raise ValueError(f"image {i} is none of {', '.join(FORMATS)}") from None
            except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
                raise ValueError(f"image {i} cannot be decoded: {error}") from None
            pixels[i] = ((np.float32(self.centre(image)) / 255 - self.mean) / self.std).transpose(2, 0, 1)
        return pixels

    def centre(self, image):
        """Scales the shorter side to a little more than the output's, and crops the middle.

        Only that part is resampled, so a long, thin image takes no more memory than any other.
        """
        shorter = int(self.side / self.crop_pct)
        box = [0, 0, 0, 0]
        for axis, length in enumerate(image.size):
            scaled = shorter * length // min(image.size)
            start = round((scaled - self.side) / 2)
            box[axis], box[axis + 2] = start * length / scaled, (start + self.side) * length / scaled
        return image.resize((self.side, self.side), Image.Resampling.BICUBIC, box)

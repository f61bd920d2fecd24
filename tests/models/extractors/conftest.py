import pytest
import torch
from PIL import Image
from sklearn.datasets import load_sample_images

from capmill.models.device import Hardware

NO_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


@pytest.fixture(scope="session")
def photographs():
    china, flower = map(Image.fromarray, load_sample_images().images)
    return [china, flower.transpose(Image.Transpose.ROTATE_90), flower.resize((150, 97)), china.resize((2000, 100))]


@pytest.fixture(params=["cpu-auto", "cpu-float32", pytest.param("cuda-auto", marks=NO_GPU)])
def hardware(request):
    return Hardware.choose(*request.param.split("-"))

"""The claims of the quickstart, on made-up results."""

from notebook_cells import assert_among, by_start


def test_quickstart(claims_of):
    effects = {
        "On toy images, replay lessens forgetting from a pre-trained start": 0.05,
        "On toy images, replay lessens forgetting from a random start": 0.15,
        "On Split CIFAR-50, a pre-trained ResNet-18 forgets less than a random one": 0.2,
    }
    assert_among(claims_of("quickstart", by_start, lambda run, **_: []), effects)

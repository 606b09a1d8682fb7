"""Compiles a PyTorch module that has a loop and a branch, runs it, and checks it against eager."""

import torch

import monograph


class PowerIteration(torch.nn.Module):
    """Finds a matrix's largest eigenvalue, in as many steps as that takes."""

    def forward(self, matrix):
        vector, change, steps = matrix.new_ones(len(matrix)), 1.0, 0
        while change > 1e-4 and steps < 1000:
            following = torch.nn.functional.normalize(matrix @ vector, dim=0)
            # A negative eigenvalue flips the vector on every step.
            if following @ vector < 0:
                following = -following
            vector, change = following, (following - vector).norm()
            steps += 1
        return vector @ matrix @ vector, steps


def matrix_with_eigenvalues(largest, second, device):
    basis = torch.linalg.qr(torch.randn(256, 256)).Q
    values = torch.cat([torch.tensor([largest]), torch.linspace(second, 0, 255)])
    return (basis * values @ basis.T).to(device)


def main():
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    module = PowerIteration()
    matrices = [matrix_with_eigenvalues(*pair, device) for pair in ((9.0, 1.0), (-5.0, 4.0))]

    program = monograph.compile(module, (matrices[0],))
    report = program.report()
    nodes = ", ".join(f"{count} {kind}" for kind, count in report["nodes"].items() if count)
    print(
        f"Compiled for {device}: one graph ({nodes}), {report['peak_bytes']:,} bytes at the peak."
    )

    for matrix in matrices:
        eigenvalue, steps = program(matrix)
        print(f"One launch took {steps} steps to find the eigenvalue {eigenvalue:.3f}.")
        monograph.verify(program, module, (matrix,), calls=1)
    print("Both agree with PyTorch eager.")


if __name__ == "__main__":
    main()

title: "OTAT, Figure 4: UMAP of the image features"
like: otat/table3
datasets: [ucm]
seeds: [1]
figure: umap

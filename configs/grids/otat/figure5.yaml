title: "OTAT, Figure 5: alignment of images and texts during training"
like: otat/table3
datasets: [ucm]
figure: alignment

title: "OTAT, Figure 6: heat maps of the transport costs"
like: otat/table4
seeds: [1]
figure: transport
classes: [airplane, tennis court]

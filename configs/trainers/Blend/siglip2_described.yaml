# The recipe siglip2, with a description of each class of UCM and EuroSAT. A language model wrote them.
MODEL:
  BACKBONE:
    NAME: "SigLIP2"

DATALOADER:
  TEST:
    BATCH_SIZE: 32

TRAINER:
  BLEND:
    DEPTHS: (4, 6, 8, 10)
    STATISTICS: "by_domain"
    STANDARDISE: True
    RIDGE: 0.15
    COSINE_WEIGHT: 4.0
    PROBABILITY_WEIGHT: 0.2
    BALANCE_CLASSES: True
    BAND_WEIGHT: 0.35
    DESCRIPTIONS:
      - "agricultural land=farm fields with rows of crops"
      - "airplane=airplanes parked at an airport"
      - "baseball diamond=a baseball field"
      - "beach=a sandy beach with waves"
      - "buildings=large commercial buildings with flat roofs"
      - "chaparral=scattered desert shrubs on dry ground"
      - "dense residential area=tightly packed houses with little greenery"
      - "forest=a dense forest canopy"
      - "freeway=a multi-lane highway with cars"
      - "golf course=a golf course with fairways and bunkers"
      - "harbor=a marina with rows of boats"
      - "intersection=a crossroads of city streets"
      - "medium residential area=suburban houses with yards and trees"
      - "mobile home park=rows of long narrow mobile homes"
      - "overpass=a highway bridge crossing over another road"
      - "parking lot=a parking lot full of cars"
      - "river=a river winding through trees"
      - "runway=an airport runway with white markings"
      - "sparse residential area=a single house on a large rural lot"
      - "storage tanks=round industrial storage tanks"
      - "tennis court=tennis courts"
      - "annual crop land=large rectangular fields of ploughed soil and crops"
      - "herbaceous vegetation land=natural grassland and scrub on rough terrain"
      - "highway or road=a road crossing the countryside"
      - "industrial buildings=warehouses and factories with bright roofs"
      - "pasture land=green grass meadows divided by hedges"
      - "permanent crop land=small plots of orchards, vineyards and olive groves"
      - "residential buildings=a town with streets and houses"
      - "sea or lake=uniform open water"

# Programs that use JSparse without Python. From the root of the project:
#
#   python -m jsparse build --device cpu --runtime build/runtime
#   cmake -S examples/deploy -B build/deploy -DCMAKE_PREFIX_PATH="$PWD/build/runtime"
#   cmake --build build/deploy
cmake_minimum_required(VERSION 3.16)
project(jsparse_examples LANGUAGES CXX)

find_package(jsparse 1.0 REQUIRED)

function(add_example name)
  add_executable(${name} ${name}.cpp)
  target_compile_features(${name} PRIVATE cxx_std_17)
  target_link_libraries(${name} PRIVATE jsparse::jsparse)
endfunction()

add_example(find_boxes)
add_example(label_sweep)
add_example(train_field)
